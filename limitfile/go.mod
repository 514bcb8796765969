module github.com/ratelimit/ratelimit/limitfile

go 1.26.0

require (
	github.com/ratelimit/ratelimit v0.0.0-20270104195548-46c7ca8aba5d
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.5
)

replace github.com/ratelimit/ratelimit => ../
