version: "2"
run:
  build-tags: [browser]
linters:
  default: standard
  enable: [copyloopvar, errname, intrange, misspell, nilnesserr, usestdlibvars, wastedassign]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
