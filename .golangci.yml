version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      rules:
        # internal/lab/codecheck checks which of Rouse's own packages may import which.
        wakeup-knows-no-http:
          files: ["**/wakeup/**"]
          deny: [{pkg: net/http}, {pkg: github.com/valyala}]
    errcheck:
      # Closing what was only read, removing temporary files, and printing.
      # Code that writes a file checks its Close.
      exclude-functions:
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - (*net.conn).Close
        - (*net.TCPListener).Close
        - (*os.File).Close
        - (io/fs.File).Close
        - (*os.Root).Close
        - syscall.Close
        - os.Remove
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    exhaustive:
      default-signifies-exhaustive: true
    revive:
      enable-default-rules: true
      rules:
        - name: dot-imports
          arguments: [{allowedPackages: [rouse/internal/lab/testenv]}]
    staticcheck:
      dot-import-whitelist: [rouse/internal/lab/testenv]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
