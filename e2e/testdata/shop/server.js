const fs = require("node:fs");
const http = require("node:http");
const { WebSocketServer } = require("ws");

const scripts = Array.from({ length: 60 }, (_, i) => `<script src="/part/${i}.js"></script>`).join("");

const server = http.createServer((request, response) => {
  if (request.url.startsWith("/part/")) {
    response.setHeader("Content-Type", "text/javascript");
    response.end(`parts++; // ${"x".repeat(20_000)}`);
  } else if (request.url === "/page.js") {
    response.setHeader("Content-Type", "text/javascript");
    fs.createReadStream("page.js").pipe(response);
  } else if (request.url === "/bundle") {
    response.end(Buffer.alloc(3_000_000));
  } else if (request.url === "/upload") {
    let size = 0;
    request.on("data", (piece) => (size += piece.length));
    request.on("end", () => response.end(`${size} ${request.headers.cookie}`));
  } else if (request.url === "/events") {
    response.setHeader("Content-Type", "text/event-stream");
    response.write("data: 1\n\n");
    server.once("heard", () => response.end("data: 2\n\n"));
  } else if (request.url === "/heard") {
    server.emit("heard");
    response.end();
  } else {
    response.setHeader("Content-Type", "text/html");
    response.setHeader("Set-Cookie", ["a=1", "b=2"]);
    response.end(`<pre id="report" data-target="${request.url}"></pre><script>let parts = 0</script>${scripts}<script src="/page.js"></script>`);
  }
});

new WebSocketServer({ server }).on("connection", (socket, request) => {
  socket.on("message", (data) => socket.send(`${request.headers.via} ${data.length}`));
});

const bootTime = 1000;
setTimeout(() => server.listen(process.env.PORT, "127.0.0.1"), bootTime);
