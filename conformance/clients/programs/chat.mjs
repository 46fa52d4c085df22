// Logs in over a WebSocket, makes a few calls one after another, and prints the replies and how the connection ended.
const socket = new WebSocket("wss://chat.example.com/live", ["chat"]);
const call = (id, method, params) => JSON.stringify({ jsonrpc: "2.0", id, method, params });
const outbox = [
  call(1, "login", { token: process.env.API_TOKEN }),
  call(2, "purge", {}),
  call(3, "say", { text: "é".repeat(300_000) }),
  call(undefined, "purge", {}),
];
const replies = [];
socket.onopen = () => socket.send(outbox.shift());
socket.onmessage = ({ data }) => {
  replies.push(JSON.parse(data));
  socket.send(outbox.shift());
};
socket.onclose = ({ code, reason }) => console.log(JSON.stringify({ protocol: socket.protocol, replies, code, reason }));
