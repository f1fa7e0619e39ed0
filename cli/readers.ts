/**
 * Commands that only read, and so take no longer than loading their code. They run from one file, which build.js makes.
 * A command that loads a user's module cannot be among them: the two must share one copy of the library.
 */
export const READERS = ['ls', 'log', 'replay', 'diff', 'cat', 'blame']
