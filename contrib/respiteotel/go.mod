module github.com/respite/respite/contrib/respiteotel

go 1.26.0

require github.com/respite/respite v0.0.0-00010101000000-000000000000

replace github.com/respite/respite => ../..
