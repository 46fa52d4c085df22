// mcp_client.cjs URL MODE STEPS: what mcp_client.py does, with the TypeScript SDK.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { SSEClientTransport } = require("@modelcontextprotocol/sdk/client/sse.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const types = require("@modelcontextprotocol/sdk/types.js");

const FAVOURS = [
  ["sampling", types.CreateMessageRequestSchema, { role: "assistant", content: { type: "text", text: "hello" }, model: "an answer" }],
  ["elicitation", types.ElicitRequestSchema, { action: "accept", content: { response: "an answer" } }],
  ["roots", types.ListRootsRequestSchema, { roots: [{ uri: "file:///work", name: "an answer" }] }],
];

async function take(client, verb, name, args) {
  if (verb === "list") {
    return [
      (await client.listTools()).tools.map((tool) => tool.name),
      (await client.listPrompts()).prompts.map((prompt) => prompt.name),
      (await client.listResources()).resources.map((resource) => resource.uri),
    ];
  }
  if (verb === "read") return { text: (await client.readResource({ uri: name })).contents[0].text };
  const result = await client.callTool({ name, arguments: args });
  return { [result.isError ? "failed" : "text"]: result.content[0].text };
}

async function main(url, mode, steps) {
  const [asked, outcomes] = [[], []];
  const client = new Client({ name: "test", version: "1" }, { capabilities: { sampling: {}, elicitation: {}, roots: {} } });
  for (const [name, schema, answer] of FAVOURS) {
    client.setRequestHandler(schema, () => {
      asked.push(name);
      return answer;
    });
  }
  const requestInit = { headers: { authorization: `Bearer ${process.env.API_TOKEN ?? "none"}` } };
  const transport = new (mode === "sse" ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(url), { requestInit });
  await client.connect(transport);
  for (const step of JSON.parse(steps)) {
    outcomes.push(await take(client, ...step).catch((error) => ({ raised: error.message })));
  }
  console.log(JSON.stringify({ version: transport._protocolVersion, outcomes, asked }));
  await transport.terminateSession?.();
  await client.close();
}

main(...process.argv.slice(2));
