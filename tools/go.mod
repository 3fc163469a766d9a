module github.com/terrace-kv/terrace/tools

go 1.26
