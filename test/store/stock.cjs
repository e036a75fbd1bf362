// A stock StoreBackend on PostgreSQL, driven as stock.py is.
const { Buffer } = require("node:buffer");
const process = require("node:process");
const { createInterface } = require("node:readline");
const { PostgresStore } = require("@langchain/langgraph-checkpoint-postgres/store");
const { StoreBackend } = require("deepagents");

async function call(store, labels, method, ...args) {
  const namespace = labels.split(".");
  const backend = new StoreBackend({ store, namespace, fileFormat: method === "writeV1" ? "v1" : "v2" });
  if (method === "put") {
    return store.put(namespace, ...args);
  }
  if (method === "upload") {
    const [result] = await backend.uploadFiles([[args[0], new Uint8Array(Buffer.from(args[1], "base64"))]]);
    return result.error;
  }
  if (method === "download") {
    const [result] = await backend.downloadFiles([args[0]]);
    return result.content && Buffer.from(result.content).toString("base64");
  }
  const result = await backend[method === "writeV1" ? "write" : method](...args);
  if (result.error) {
    throw new Error(result.error);
  }
  return (result.files ?? result.matches ?? []).map((entry) => entry.path);
}

async function main(url) {
  const store = PostgresStore.fromConnString(url);
  await store.setup();
  for await (const line of createInterface({ input: process.stdin })) {
    process.stdout.write(JSON.stringify((await call(store, ...JSON.parse(line))) ?? null) + "\n");
  }
  await store.stop();
}

main(process.argv[2]);
