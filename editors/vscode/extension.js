const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = async () => {
  const command = workspace.getConfiguration("pipe").get("command");
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "pipe" }));
  client = new LanguageClient("pipe", "Pipe", { command, args: ["lsp"] }, { documentSelector });
  await client.start();
};

exports.deactivate = () => client?.stop();
