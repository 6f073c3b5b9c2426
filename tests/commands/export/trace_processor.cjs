// Usage: node trace_processor.cjs FOLDER
// Runs the WebAssembly build of Perfetto's trace_processor that is in FOLDER, as the web worker that
// it expects to be. Its RPC stream is on standard input and output.
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const folder = process.argv[2];
const worker = {
  WorkerGlobalScope: class {},
  location: { href: "http://localhost/engine_bundle.js" },
  XMLHttpRequest: class {
    open(_, name) {
      this.response = fs.readFileSync(path.join(folder, name));
    }
    send() {}
  },
  console: { log() {}, warn() {}, error: console.error },
  ...{ Uint8Array, TextDecoder, performance, crypto, setTimeout, clearTimeout },
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"), worker);

// It is ready once the promises that it has made are kept.
setTimeout(() => {
  const port = { postMessage: (data) => process.stdout.write(data) };
  worker.onmessage({ data: port });
  process.stdin.on("data", (data) => port.onmessage({ data: new Uint8Array(data) }));
});
