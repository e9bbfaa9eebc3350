// Checks what an agent wrote to each NAME.out against the Agent Client Protocol's JSON Schema.
// NAME.in holds what it was sent, which tells what each response answers.
const { readFileSync } = require("node:fs");
const Ajv = require("ajv/dist/2020");
const schema = require("@agentclientprotocol/sdk/schema/schema.json");

const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "acp");
const read = (file) => readFileSync(file, "utf8").split("\n").filter(Boolean).map(JSON.parse);

// The schema's root takes any frame as an extension, so each is held to the definition for its method.
function definition(method, isResponse) {
  const fits = ([name, { "x-method": own }]) => own === method && name.endsWith("Response") === isResponse;
  return Object.entries(schema.$defs).find(fits)?.[0];
}

let count = 0;
for (const file of process.argv.slice(2)) {
  const requests = read(file.replace(/out$/, "in")).filter((frame) => frame.method);
  for (const frame of read(file)) {
    const answered = requests.find((request) => request.id === frame.id)?.method;
    const [name, value] = frame.method
      ? [definition(frame.method, false), frame.params]
      : frame.error
        ? ["Error", frame.error]
        : [definition(answered, true), frame.result];
    if (frame.jsonrpc !== "2.0" || !name || !ajv.validate(`acp#/$defs/${name}`, value)) {
      console.error(`not a valid ${name}: ${JSON.stringify(frame)}\n${ajv.errorsText()}`);
      process.exit(1);
    }
    count += 1;
  }
}
console.log(`${count} frames fit the schema`);
process.exit(count > 0 ? 0 : 1);
