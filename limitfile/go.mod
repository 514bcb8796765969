module github.com/ratelimit/ratelimit/limitfile

go 1.26.0

require (
	github.com/ratelimit/ratelimit v0.0.0-20270104213155-b597070bab53
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.5
)

replace github.com/ratelimit/ratelimit => ../
