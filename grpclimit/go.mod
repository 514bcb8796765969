module github.com/ratelimit/ratelimit/grpclimit

go 1.26.0

require (
	connectrpc.com/connect v1.21.1
	github.com/benbjohnson/clock v1.3.5
	github.com/ratelimit/ratelimit v0.0.0-20270104214441-754fe97badb1
	github.com/stretchr/testify v1.12.1
	google.golang.org/genproto/googleapis/rpc v0.0.0-20261202194610-22e8acf14972
	google.golang.org/grpc v1.85.0
	google.golang.org/protobuf v1.36.12
)

require (
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sys v0.48.0 // indirect
	golang.org/x/text v0.42.0 // indirect
)

replace github.com/ratelimit/ratelimit => ../
