module github.com/ratelimit/ratelimit/limitfile

go 1.26.0

require (
	github.com/ratelimit/ratelimit v0.0.0-20270104214441-754fe97badb1
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.5
)

replace github.com/ratelimit/ratelimit => ../
