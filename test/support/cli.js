import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import * as assert from 'uvu/assert'
import { until } from './async.js'
import { owned } from './children.js'
import { scratch } from './files.js'

export const MAIN = fileURLToPath(new URL('../../dist/cli.js', import.meta.url))
const home = scratch()

/**
 * Starts the real command, with a data folder of its own. `done` resolves to `{ code, signal, stdout, stderr, bytes }`,
 * and `shows(pattern)` to the match, once either stream has it. `input` is its stdin; null leaves that pipe open.
 * `via` is a command that runs it.
 */
export function startBelay(args, { store = '', env, cwd, input = '', main = MAIN, via = [] } = {}) {
  const [program, ...rest] = [...via, process.execPath, main, ...args.map(String)]
  const child = spawn(program, rest, {
    cwd,
    env: { ...process.env, HOME: home, XDG_DATA_HOME: home, BELAY_STORE: store, ...env },
  })
  owned(child)
  child.stdin.on('error', () => {})
  if (input !== null) child.stdin.end(input)
  const chunks = { stdout: [], stderr: [] }
  for (const name of Object.keys(chunks)) child[name].on('data', (chunk) => chunks[name].push(chunk))
  const text = (name) => Buffer.concat(chunks[name]).toString()
  let hasEnded = false
  const done = once(child, 'close').then(([code, signal]) => {
    hasEnded = true
    return { code, signal, stdout: text('stdout'), stderr: text('stderr'), bytes: Buffer.concat(chunks.stdout) }
  })
  const shows = (pattern) =>
    until(() => {
      const match = text('stdout').match(pattern) ?? text('stderr').match(pattern)
      assert.ok(match || !hasEnded, `it ended without showing ${pattern}: ${text('stderr')}`)
      return match
    })
  return { child, done, shows }
}

/**
 * The command on one store, given as a location or a function that returns one: `await belay('ls')`.
 * `.ok` expects success and gives stdout, `.json` and `.lines` add `--json` and parse one value or one a line,
 * `.fails` expects one line of error and gives it, and `.with({ env, cwd, input })` changes the settings.
 */
export function cliOn(store, settings = {}) {
  const start = (...args) => startBelay(args, { store: typeof store === 'function' ? store() : store, ...settings })
  const belay = (...args) => start(...args).done
  async function ok(...args) {
    const { code, stdout, stderr } = await belay(...args)
    assert.is(code, 0, `belay ${args.join(' ')} ended with ${code}: ${stderr}`)
    return stdout
  }
  return Object.assign(belay, {
    start,
    ok,
    with: (more) => cliOn(store, { ...settings, ...more }),
    json: async (...args) => JSON.parse(await ok('--json', ...args)),
    lines: async (...args) =>
      (await ok('--json', ...args))
        .split('\n')
        .filter(Boolean)
        .map((line) => JSON.parse(line)),
    async fails(...args) {
      const { code, stdout, stderr } = await belay(...args)
      assert.ok(code > 0, `belay ${args.join(' ')} should fail`)
      assert.is(stdout, '')
      assert.match(stderr, /^belay: .+\n$/)
      return stderr
    },
  })
}
