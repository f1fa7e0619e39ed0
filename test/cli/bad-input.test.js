import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'

test('bad input gets one line, and no store is made for it', async () => {
  const parent = scratch()
  const modules = writeTree({ 'empty.mjs': 'export default {}', 'broken.mjs': 'throw new Error("no\\ndatabase")' })
  const belay = cliOn(join(parent, 'store'), { cwd: modules })
  const cases = Object.entries({
    ls: 'no store at',
    'snapshot missing': 'no folder at "missing"',
    'run --seed ./missing -- true': 'no folder at',
    'run --seed abc123 -- true': 'no session or snapshot',
    'run --id ../up -- true': 'letters, digits',
    'run --seed . --session a -- true': 'cannot be used with',
    'worker missing.js': 'is not a file',
    'worker empty.mjs': 'has no loop',
    'worker broken.mjs': 'could not be loaded: no database',
    lgo: 'Did you mean log',
    'help lgo': 'Did you mean log',
    'cat a': 'Usage: belay cat [options] <moment> <path>',
    'spawn empty.mjs': "loop's name",
  })
  for (const [line, complaint] of cases) assert.match(await belay.fails(...line.split(' ')), complaint)
  assert.match(await belay.fails('run', 'ls -l'), "sh -c 'ls -l'")
  assert.equal(readdirSync(parent), [])
})

test('TypeScript that Node cannot load says how to load it', async () => {
  const module = join(writeTree({ 'loop.mts': 'enum Needs { Compiling }' }), 'loop.mts')
  assert.match(await cliOn('memory:').fails('worker', module), 'NODE_OPTIONS=--import=tsx')
})

test('a place that has no store yet reads as empty, and stays so', async () => {
  const [home, folder] = [scratch(), scratch()]
  assert.equal(await cliOn('', { env: { HOME: home, XDG_DATA_HOME: home } }).lines('ls'), [])
  assert.equal(await cliOn(folder).lines('ls'), [])
  assert.equal([readdirSync(home), readdirSync(folder)], [[], []])
})

test('names that are malformed exit with 2, and unknown ones with 1', async () => {
  const belay = cliOn(scratch())
  const outcomeOf = async (...args) => {
    const { code, stderr } = await belay(...args, '--json')
    return [code, JSON.parse(stderr).error.kind]
  }
  assert.equal(await outcomeOf('log', '../up'), [2, 'invalid_session_id'])
  assert.equal(await outcomeOf('cat', 'a@first', 'file'), [2, 'invalid_argument'])
  assert.equal(await outcomeOf('log', 'unknown'), [1, 'session_not_found'])
  assert.equal(await outcomeOf('checkout', 'f'.repeat(64), scratch()), [1, 'snapshot_not_found'])
})

test('a server that hangs up is one note and one error, without the password', async () => {
  const server = createServer((socket) => socket.destroy()).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const location = `nats://someone:hunter2@127.0.0.1:${server.address().port}`
  const { stderr: complaint } = await cliOn(location)('ls', '--patience', '50ms').finally(() => server.close())
  assert.match(complaint, /^Waiting .*127\.0\.0\.1.*\nbelay: .*127\.0\.0\.1.*\n$/)
  assert.not.match(complaint, 'hunter2')
})

test.run()
