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
        # The top-level packages meet only under internal/, except that proxy
        # imports wakeup, and loadtest starts the binary.
        hostd:
          files: ["**/hostd/**"]
          deny: [{pkg: rouse/gossip}, {pkg: rouse/proxy}, {pkg: rouse/wakeup}, {pkg: rouse/loadtest}, {pkg: rouse/standby}, {pkg: rouse/cmd/internal/node}]
        gossip:
          files: ["**/gossip/**"]
          deny: [{pkg: rouse/hostd}, {pkg: rouse/proxy}, {pkg: rouse/wakeup}, {pkg: rouse/loadtest}, {pkg: rouse/standby}, {pkg: rouse/cmd/internal/node}]
        wakeup:
          files: ["**/wakeup/**"]
          deny: [{pkg: rouse/gossip}, {pkg: rouse/proxy}, {pkg: rouse/hostd}, {pkg: rouse/loadtest}, {pkg: rouse/standby}, {pkg: rouse/cmd/internal/node}, {pkg: net/http}, {pkg: github.com/valyala}]
        proxy:
          files: ["**/proxy/**"]
          deny: [{pkg: rouse/gossip}, {pkg: rouse/hostd}, {pkg: rouse/loadtest}, {pkg: rouse/standby}, {pkg: rouse/cmd/internal/node}]
        loadtest:
          files: ["**/loadtest/**"]
          deny: [{pkg: rouse/gossip}, {pkg: rouse/hostd}, {pkg: rouse/proxy}, {pkg: rouse/wakeup}, {pkg: rouse/standby}, {pkg: rouse/cmd/internal/node}]
        standby:
          files: ["**/standby/**"]
          deny: [{pkg: rouse/gossip}, {pkg: rouse/hostd}, {pkg: rouse/proxy}, {pkg: rouse/wakeup}, {pkg: rouse/loadtest}, {pkg: rouse/cmd/internal/node}]
        product:
          files: ["!$test", "!**/internal/testimage/**", "!**/internal/testapp/**"]
          deny: [{pkg: rouse/internal/lab/testenv}, {pkg: rouse/internal/lab/testapp}, {pkg: rouse/internal/lab/testimage}]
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
