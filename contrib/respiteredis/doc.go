// Package respiteredis is a [respite.Fleet] on Redis. The processes that use it
// share holds and open circuits, take turns to probe, and can share a rate limit.
//
// Only [respite.WithSharedRateLimit] puts Redis on a request's path. While Redis
// is down or slow, calls go on with local state, and the transport's observer
// gets a [respite.EventFleetError].
package respiteredis
