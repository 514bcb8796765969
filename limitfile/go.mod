module github.com/ratelimit/ratelimit/limitfile

go 1.26.0

require (
	github.com/ratelimit/ratelimit v0.0.0-20270104170434-153af13b3a07
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v3 v3.0.5
)

replace github.com/ratelimit/ratelimit => ../
