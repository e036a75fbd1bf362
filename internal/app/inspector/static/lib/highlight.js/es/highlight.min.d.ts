// What the page uses of highlight.js.
declare const hljs: {
  highlight(code: string, options: { language: string; ignoreIllegals: boolean }): { value: string };
  getLanguage(name: string): object | undefined;
  registerLanguage(name: string, grammar: object): void;
};
export default hljs;
