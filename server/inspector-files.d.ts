/** The built inspector's files by name. build.js writes this module, so that they go wherever a bundler takes the code. */
declare const files: Readonly<Record<string, string>>
export default files
