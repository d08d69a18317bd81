package respiteotel

import (
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/metric"
)

const defaultMaxOrigins = 100

type config struct {
	provider   metric.MeterProvider
	maxOrigins int
}

// An Option configures an [Observer].
type Option func(*config) error

// WithMeterProvider sends metrics to provider in place of the global one.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) error {
		if provider == nil {
			return errors.New("WithMeterProvider: nil provider")
		}
		c.provider = provider
		return nil
	}
}

// WithMaxOrigins reports the first n origins by name, and the rest together as
// "_OTHER". The default is 100. With 0, no host is ever named.
func WithMaxOrigins(n int) Option {
	return func(c *config) error {
		if n < 0 {
			return fmt.Errorf("WithMaxOrigins: %d is negative", n)
		}
		c.maxOrigins = n
		return nil
	}
}
