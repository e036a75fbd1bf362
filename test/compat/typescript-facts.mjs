// Prints the TypeScript client's public names and arguments, one fact a line.
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

const client = new URL("../../clients/js/", import.meta.url);
const ts = createRequire(client)("typescript");
const source = fileURLToPath(new URL("src/", client));

const program = ts.createProgram([source + "index.ts"], {
  module: ts.ModuleKind.NodeNext,
  target: ts.ScriptTarget.ES2022,
  strict: true,
});
const checker = program.getTypeChecker();

const declaredHere = (symbol) =>
  symbol.declarations?.some((d) => d.getSourceFile().fileName.startsWith(source));

const isPublic = (symbol) =>
  !symbol.name.startsWith("#") &&
  !symbol.declarations.some(
    (d) => ts.getCombinedModifierFlags(d) & ts.ModifierFlags.NonPublicAccessibilityModifier,
  );

/** The types being printed, since a method may take its own class. */
const enclosing = new Set();

/** Prints the members of a type that the client declares, and what each takes. */
function members(name, type) {
  if (enclosing.has(type)) return;
  enclosing.add(type);
  for (const member of checker.getPropertiesOfType(checker.getNonNullableType(type))) {
    if (!declaredHere(member) || !isPublic(member)) continue;
    // A well-known symbol's name ends in a number that differs from run to run.
    const path = `${name}.${member.name.replace(/@\d+$/, "")}`;
    console.log(path);
    parameters(path, checker.getTypeOfSymbol(member));
  }
  enclosing.delete(type);
}

function parameters(name, type) {
  for (const signature of type.getCallSignatures()) {
    console.log(`${name} requires ${signature.minArgumentCount} arguments`);
    signature.parameters.forEach((parameter, position) => {
      console.log(`${name}(${parameter.name}) at ${position}`);
      members(`${name}(${parameter.name})`, checker.getTypeOfSymbol(parameter));
    });
  }
}

const index = checker.getSymbolAtLocation(program.getSourceFile(source + "index.ts"));
for (const alias of checker.getExportsOfModule(index)) {
  const symbol = checker.getAliasedSymbol(alias);
  console.log(alias.name);
  if (symbol.flags & ts.SymbolFlags.Function)
    parameters(alias.name, checker.getTypeOfSymbol(symbol));
  else members(alias.name, checker.getDeclaredTypeOfSymbol(symbol));
}
