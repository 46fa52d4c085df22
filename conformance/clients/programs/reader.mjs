// reader.mjs ADDRESS ADDRESS PEM LOG: serves HTTP/1.1 at one and HTTP/2 at the other, and logs how it reads requests.
import { appendFileSync, readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { createServer } from "node:https";
import { unescape } from "node:querystring";

const [first, second, pem, log] = process.argv.slice(2);
const tls = { key: readFileSync(pem), cert: readFileSync(pem) };

function serve(request, reply) {
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () => {
    const url = new URL(request.url, `http://${request.headers[":authority"] ?? request.headers.host}`);
    const reading = {
      method: request.method,
      host: url.hostname,
      target: request.url,
      path: unescape(url.pathname),
      modes: url.searchParams.getAll("mode"),
      env: request.headers["x-env"] ?? "",
      body: Buffer.concat(chunks).toString(),
    };
    appendFileSync(log, `${JSON.stringify(reading)}\n`);
    reply.end();
  });
}

createServer(tls, serve).listen(443, first);
createSecureServer(tls, serve).listen(443, second);
