// The far end of `transfer`. Usage: node transfer-upstream.mjs 1.1|2, in a folder that holds key.pem and cert.pem.
//
// GET /N sends N bytes that end with the caller's token. PUT answers with the number of bytes received, and the token.
// A PUT with an AWS signature counts only the chunks that the token has signed.
import { createHash, createHmac, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import https from "node:https";
import { Readable } from "node:stream";

const BLOCK = randomBytes(1 << 20);
// Node's HTTP/2 windows start at 64 KiB, which would make this end the slow one.
const WINDOW = 8 << 20;

function answer(request, response) {
  const token = process.env.TOKEN;
  if (request.headers.authorization?.startsWith("AWS4-")) {
    signedBytes(request, token).then((received) => response.end(`${received} ${token}`));
  } else if (request.headers.authorization !== `Bearer ${token}`) {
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

async function signedBytes(request, token) {
  const hash = (data) => createHash("sha256").update(data).digest("hex");
  const mac = (key, text) => createHmac("sha256", key).update(text).digest();
  let [, scope, last] = request.headers.authorization.match(/Credential=\w+\/([^,]+),.*Signature=(\w+)/);
  const key = scope.split("/").reduce(mac, `AWS4${token}`);
  let [held, received] = [Buffer.alloc(0), 0];
  for await (const data of request) {
    held = Buffer.concat([held, data]);
    for (let line; (line = held.toString("latin1", 0, 100).match(/^(\w+);chunk-signature=(\w+)\r\n/)); ) {
      const end = line[0].length + parseInt(line[1], 16);
      if (held.length < end + 2) break;
      const digests = [hash(""), hash(held.subarray(line[0].length, end))];
      const text = ["AWS4-HMAC-SHA256-PAYLOAD", request.headers["x-amz-date"], scope, last, ...digests].join("\n");
      last = mac(key, text).toString("hex");
      if (last === line[2]) received += end + 2;
      held = held.subarray(end + 2);
    }
  }
  return received;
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
