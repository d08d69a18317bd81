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

// maxSlowTakes is how many slow answers in a row count as a failure.
const maxSlowTakes = 3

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
	asked := time.Now()
	result, err := call(ctx, f, f.timeout, func(ctx context.Context) (*redis_rate.Result, error) {
		bucket, cost := stretch(gap, burst, ahead)
		return redis_rate.NewLimiter(f.client).AllowN(ctx, f.limitKey(key), bucket, cost)
	})
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case err != nil:
		f.leaveAlone(err)
		return 0, nil
	}

	// A transport asks for one attempt at a time. If the limit has room and the
	// answers are slow, it is Redis that holds the requests back.
	took, early := time.Since(asked), result.ResetAfter-time.Duration(burst)*gap
	if result.Allowed == 0 || early > 0 || took < max(gap, f.timeout/5) {
		f.slowTakes.Store(0)
	} else if f.slowTakes.Add(1) >= maxSlowTakes {
		f.leaveAlone(fmt.Errorf("slow answers from Redis, the last after %v", took.Round(time.Millisecond)))
	}

	if result.Allowed == 0 {
		return max(result.RetryAfter, 1) + respite.Spread(lookahead/4), nil
	}
	await(ctx.Done(), early)
	return 0, ctx.Err()
}

// leaveAlone keeps Redis off the path of requests for a while.
func (f *Fleet) leaveAlone(why error) {
	f.takeOff.Store(new(time.Now().Add(rest)))
	f.troubles.report(unreachable, fmt.Errorf("shared rate limit: %w", why))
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
