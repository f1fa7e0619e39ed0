import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { endChildren } from '../support/children.js'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { clientOf, startServer, TOKEN, take } from './support.js'

test.after.each(endChildren)

const newStore = () => join(scratch(), 'store')
const source = `export default { name: 'sh', turn: (turn, line) => turn.exec('sh', ['-c', line]) }`
const MODULE = join(writeTree({ 'loop.mjs': source }), 'loop.mjs')

test('without a token it makes one, which is only in the fragment of its link', async () => {
  const [server, other] = await Promise.all([1, 2].map(() => startServer(newStore(), [], { BELAY_TOKEN: '' })))
  assert.match(server.link, /\/#token=[\w-]{32}$/)
  assert.equal(await server.api.json('sessions'), { sessions: [] })
  await clientOf(other.url, server.link.split('=')[1]).refuses(401, 'unauthorized', 'sessions')
  for (const { stop } of [server, other]) assert.is((await stop('SIGINT')).code, 0)
})

test('a token that it was given is neither printed nor passed on to commands', async () => {
  const server = await startServer(newStore(), [MODULE])
  const { id } = await server.api.json('sessions', {})
  const { output } = await server.api.json(`sessions/${id}/send`, { input: 'echo "[$BELAY_TOKEN]" | tee file' })
  assert.is(output.stdout, '[]\n')
  assert.is(await (await server.api(`file?at=${id}&path=file`)).text(), '[]\n')
  const { stdout, stderr } = await server.stop()
  assert.not.match(stdout + stderr, TOKEN)
})

test('it stops cleanly with clients connected, also one that has stopped reading', async () => {
  const store = newStore()
  const server = await startServer(store, [MODULE])
  const { id } = await server.api.json('sessions', {})
  await server.api.json(`sessions/${id}/send`, { input: 'head -c 30000000 /dev/zero > large' })
  const stalled = await server.api(`file?at=${id}&path=large`)
  const streams = [await server.api.frames(`sessions/${id}/events`), await server.api.frames('changes')]
  const ended = streams.map((frames) => take(frames))
  const { code, stderr } = await server.stop()
  assert.is(code, 0)
  assert.match(stderr, /^Serving .*\n$/)
  await Promise.all(ended)
  assert.instance(await stalled.arrayBuffer().catch((error) => error), Error)
  assert.is((await cliOn(store).json('replay', id)).state, 'stopped')
})

test('a busy port, or a faulty setting, is named and creates no store', async () => {
  const server = await startServer(newStore())
  const store = newStore()
  const belay = cliOn(store)
  assert.match(await belay.fails('serve', '--port', server.port), `Port ${server.port} is in use`)
  assert.match(await belay.fails('serve', '--port', 65_536), 'up to 65535')
  assert.match(await belay.fails('serve', '--port', 0, '--allow-origin', '*'), 'cannot be allowed')
  assert.match(await belay.with({ env: { BELAY_TOKEN: 'two words' } }).fails('serve', '--port', 0), 'without spaces')
  assert.not.ok(existsSync(store))
  await server.stop()
})

test.run()
