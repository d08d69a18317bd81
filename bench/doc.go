// Package bench measures respite beside a bare transport and other retrying clients.
//
// A family is a kind of trouble, and a world is one draw of its sizes from a
// seed. A client meets a world if it meets all of its targets. Worlds run
// against a modelled upstream, on the virtual clock of testing/synctest.
//
//	go test -run Table                      # worlds met by every client
//	go test -run Table -clients respite     # by one, with a line for each miss
//	go test -run Table -seed 7 -worlds 20 -families 'quota|Outages'
//	go test -run Figures                    # also the median of each figure
//	go test -run Replay -world herd/3       # one world, with its timeline
//	go test -run Replay -world herd/3 -from 40s -until 50s -step 200ms
//
// The cost of a success is timed on the real clock.
//
//	go test -run Overhead                   # as a share of the cheapest peer's
//	go test -run Overhead -paths 'quota|limit'
//	go test -run '^$' -bench Serial/low-quota/respite -cpuprofile cpu.out
package bench
