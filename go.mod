module github.com/respite/respite

go 1.26.0
