module github.com/respite/respite/bench

go 1.26.0

require (
	github.com/aws/aws-sdk-go-v2 v1.51.2
	github.com/failsafe-go/failsafe-go v0.9.8
	github.com/hashicorp/go-retryablehttp v0.7.8
	github.com/sony/gobreaker/v2 v2.4.0
	github.com/stretchr/testify v1.12.1
)

require golang.org/x/time v0.16.0

require (
	github.com/aws/smithy-go v1.32.0 // indirect
	github.com/bits-and-blooms/bitset v1.24.4 // indirect
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	github.com/influxdata/tdigest v0.0.1 // indirect
	github.com/respite/respite v0.0.0
	go.yaml.in/yaml/v3 v3.0.5 // indirect
)

replace github.com/respite/respite => ../
