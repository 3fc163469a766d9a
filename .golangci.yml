version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errname, intrange, misspell, nilnesserr, unconvert, usestdlibvars, wastedassign]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
