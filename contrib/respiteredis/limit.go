package respiteredis

import (
	"context"
	"fmt"
	"math"
	"net/url"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"golang.org/x/time/rate"

	"github.com/respite/respite"
)

// lookahead is the furthest ahead that an attempt is booked. If it could be had
// only once due, each would leave a round trip late, and always go to the process
// nearest to Redis.
const lookahead = 50 * time.Millisecond

// maxRefill bounds the time that a limit may take to earn a whole burst.
const maxRefill = 10 * 365 * 24 * time.Hour

// Take implements [respite.Fleet]. It claims an attempt that is free within 50 ms,
// and sleeps until then. While Redis is out of reach it lets every attempt go, and
// reports that through Join's callback, since an error here would be told each time.
func (f *Fleet) Take(ctx context.Context, key string, limit rate.Limit, burst int) (time.Duration, error) {
	if !(limit > 0) || burst < 1 || float64(burst)/float64(limit) > maxRefill.Seconds() {
		return 0, fmt.Errorf("respiteredis: Take: want a limit and a burst above 0 that refill within ten years, got %v and %d", limit, burst)
	}
	if off := f.takeOff.Load(); f.down.Load() || isClosed(f.closing) || off != nil && time.Now().Before(*off) {
		return 0, nil
	}

	// Chance decides between processes, so that none can fall in step and always lose.
	ahead := lookahead/2 + respite.Spread(lookahead/2)
	if deadline, ok := ctx.Deadline(); ok {
		ahead = max(min(ahead, time.Until(deadline)/2), 0)
	}
	gap := max(time.Duration(float64(time.Second)/float64(limit)), 1)
	result, err := call(ctx, f, f.timeout, func(ctx context.Context) (*redis_rate.Result, error) {
		bucket, cost := stretch(gap, burst, ahead)
		return redis_rate.NewLimiter(f.client).AllowN(ctx, f.limitKey(key), bucket, cost)
	})
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case err != nil:
		f.takeOff.Store(new(time.Now().Add(rest)))
		f.troubles.report(unreachable, fmt.Errorf("shared rate limit: %w", err))
		return 0, nil
	case result.Allowed == 0:
		return max(result.RetryAfter, 1) + respite.Spread(lookahead/4), nil
	}
	if early := result.ResetAfter - time.Duration(burst)*gap; early > 0 {
		await(ctx.Done(), early)
	}
	return 0, ctx.Err()
}

// stretch returns a bucket that holds burst attempts and ahead more, and the cost
// of one. redis_rate counts whole tokens, so these are a millisecond's worth at most.
func stretch(gap time.Duration, burst int, ahead time.Duration) (bucket redis_rate.Limit, cost int) {
	cost = int(min(ceilMillis(gap), math.MaxInt))
	size := float64(cost) * (float64(burst) + float64(ahead)/float64(gap))
	return redis_rate.Limit{Rate: cost, Period: gap, Burst: int(min(size, math.MaxInt/2))}, cost
}

// limitKey escapes the origin, so that it holds no pattern, hash tag or separator.
func (f *Fleet) limitKey(key string) string { return f.prefix() + "limit:" + url.QueryEscape(key) }
