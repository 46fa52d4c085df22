// The far end of `transfer`. Usage: node transfer-upstream.mjs 1.1|2, in a folder that holds key.pem and cert.pem.
//
// GET /N sends N bytes that end with the caller's token. PUT answers with the number of bytes received, and the token.
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import https from "node:https";
import { Readable } from "node:stream";

const BLOCK = randomBytes(1 << 20);
// Node's HTTP/2 windows start at 64 KiB, which would make this end the slow one.
const WINDOW = 8 << 20;

function answer(request, response) {
  const token = process.env.TOKEN;
  if (request.headers.authorization !== `Bearer ${token}`) {
    response.writeHead(401).end();
  } else if (request.method === "PUT") {
    let received = 0;
    request.on("data", (chunk) => (received += chunk.length));
    request.on("end", () => response.end(`${received} ${token}`));
  } else {
    const size = Number(request.url.slice(1));
    response.writeHead(200, { "content-length": size });
    Readable.from(blocks(size - token.length, token)).pipe(response);
  }
}

function* blocks(size, last) {
  for (let left = size; left > 0; left -= BLOCK.length) yield BLOCK.subarray(0, left);
  yield last;
}

const tls = { key: readFileSync("key.pem"), cert: readFileSync("cert.pem") };
const server =
  process.argv[2] === "2"
    ? http2.createSecureServer({ ...tls, settings: { initialWindowSize: WINDOW }, maxSessionMemory: 256 }, answer)
    : https.createServer({ ...tls, requestTimeout: 0 }, answer);
server.on("session", (session) => session.setLocalWindowSize(WINDOW));
server.listen(443, "127.0.0.1", () => console.log("ready"));
