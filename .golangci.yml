version: "2"
linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        engine:
          files:
            - "**/internal/admission/*.go"
            - "**/internal/limiter/*.go"
            - "**/internal/mono/*.go"
            - "**/internal/quota/*.go"
            - "**/internal/scope/*.go"
            - "**/internal/waitq/*.go"
          deny:
            - pkg: net/http
              desc: the engine deals in keys and outcomes, and the root package translates HTTP
            - pkg: github.com/respite/respite$
              desc: the root package imports the engine
  exclusions:
    presets:
      - std-error-handling
