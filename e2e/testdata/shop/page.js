const say = (...words) => (report.innerText += `${words.join(" ")}\n`);

function talk(message = "hello") {
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(`wss://${location.host}/chat`);
    socket.onopen = () => socket.send(message);
    socket.onerror = reject;
    socket.onclose = resolve;
    socket.onmessage = (event) => {
      say("socket", event.data);
      socket.close();
    };
  });
}

// The server sends the second event only once the page has had the first.
function listen() {
  return new Promise((resolve) => {
    const source = new EventSource("/events");
    const heard = [];
    source.onmessage = (event) => {
      heard.push(event.data);
      if (heard.length === 1) {
        fetch("/heard");
      } else {
        source.close();
        resolve(heard.join(" "));
      }
    };
  });
}

async function run() {
  const [page] = performance.getEntriesByType("navigation");
  say("page", page.nextHopProtocol, report.dataset.target, "woke from", page.serverTiming[0]?.description);
  say("scripts", parts);
  const [bundle, upload] = await Promise.all([
    fetch("/bundle").then((response) => response.arrayBuffer()),
    fetch("/upload", { method: "POST", body: new Uint8Array(5_000_000) }).then((response) => response.text()),
  ]);
  say("bundle", bundle.byteLength);
  say("upload", upload);
  say("events", await listen());
  await talk("x".repeat(200_000));
  say("protocols", [...new Set(performance.getEntriesByType("resource").map((entry) => entry.nextHopProtocol))].sort());
}

run().catch((error) => say("failed", error)).finally(() => say("done"));
