import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { crc32 } from 'node:zlib'
import * as library from 'belay'
import * as assert from 'uvu/assert'
import { edited, flipped, rewriteLog } from '../history/support.js'
import { collect, rejects } from '../support/async.js'
import { cliOn } from '../support/cli.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { recordsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { noise } from '../workspace/support.js'
import loop from './loop.js'
import { MODULE, record } from './support.js'

const { checkout, connect, gc, holdSnapshot, snapshot, verify } = library

/** Has a command fail on the store that `--store` names, and runs the last command that it suggests, as it stands. */
async function followAdvice(location, ...args) {
  const belay = cliOn(scratch())
  const complaint = await belay.fails('--store', location, ...args)
  const [, advice] = [...complaint.matchAll(/"belay ([^"]+)"/g)].at(-1)
  await belay.ok(...advice.split(' ').map((word) => word.replaceAll("'", '').replace(/^PATH$/, args.at(-1))))
}

eachStore('a way out of damage', (test, { open, location }) => {
  test('a damaged letter is dropped, and the inputs around it run', async () => {
    const store = await open()
    const { id } = await record(store, 'job', {})
    for (const input of ['lost', 'kept']) await connect(store, id).submit(input)
    const { name, value } = await store.records.get((await recordsOf(store, 'mail/'))[0])
    await store.records.put(name, flipped(value))
    assert.not((await verify(store)).ok)
    await followAdvice(location(), 'resume', id, '--loop', MODULE)
    const { turns } = await cliOn(location).json('resume', id, '--loop', MODULE)
    assert.equal(
      turns.map(({ output }) => output),
      [{ got: 'kept' }],
    )
  })

  for (const bytes of ['{"cut', 'null']) {
    test(`records of snapshots and imports that hold ${bytes} are repaired, and no file is lost`, async () => {
      const store = await open()
      const dir = writeTree({ file: noise(100_000) })
      const ref = await snapshot(store, dir)
      await using(await holdSnapshot(store, ref), async () => {
        const [hold] = await recordsOf(store, 'holds/')
        for (const name of [hold, 'imports/any', `snapshots/${ref}`, 'excluded/any', 'content/notices']) {
          await store.records.put(name, Buffer.from(bytes))
          assert.match((await rejects(gc(store), 'damaged')).message, 'verify --repair')
          const found = await verify(store)
          assert.equal([found.ok, found.problems.length], [false, 1])
          assert.match(found.problems[0].message, name)
          assert.ok((await verify(store, { repair: true })).ok)
          await gc(store)
        }
      })
      const copy = scratch()
      await checkout(await open(), ref, copy)
      assert.equal(readTree(copy), readTree(dir))
      assert.equal(await verify(store), { ok: true, problems: [] })
    })
  }

  test('rebuilt notices do not vouch for a pack that gc had half removed', async () => {
    const dir = writeTree({ file: noise(100_000) })
    const store = await open()
    await library.removeSnapshot(store, await snapshot(store, dir))
    for (const { name } of await collect(store.blobs.list('packs/'))) await store.blobs.remove(name)
    await store.records.put('content/notices', Buffer.from('?'))
    await verify(store, { repair: true })
    await snapshot(await open(), dir)
    assert.ok((await verify(await open())).ok)
  })
})

const using = (held, work) => work().finally(held.release)

eachStore(
  'the command that an error suggests',
  (test, { open, location }) => {
    test('removes a session in a newer format that stops gc', async () => {
      const store = await open()
      const session = await edited(store, { a: '' })
      await session.shutdown()
      await rewriteLog(store, session.id, ({ bytes }) => {
        const newer = Buffer.from(bytes).fill(9, 4, 5)
        newer.writeUInt32LE(crc32(newer.subarray(4)))
        return newer
      })
      await followAdvice(location(), 'gc')
      await gc(store)
    })

    test('shows what changed a binary file', async () => {
      await record(await open(), 'job', { binary: Buffer.of(0) })
      await followAdvice(location(), 'blame', 'job', 'binary')
    })

    test('copies a session of another loop, to run a command in', async () => {
      await record(await open(), 'job', { a: '' })
      await followAdvice(location(), 'run', '--session', 'job', '--', 'true')
    })

    test('ends a turn of a later version, so that an earlier one resumes', async () => {
      const store = await open()
      const later = rigOf(store, (turn) => turn.ask('why'), { name: loop.name, version: 2 })
      const session = await later.newSession()
      await session.submit(null)
      await session.idle()
      await session.shutdown()
      await followAdvice(location(), 'resume', session.id, '--loop', MODULE)
      const { turns } = await cliOn(location)('--json', 'resume', session.id, '--loop', MODULE).then(({ stdout }) =>
        JSON.parse(stdout),
      )
      assert.is(turns[0].error.kind, 'interrupted')
    })

    test('drops a command that was cut off', async () => {
      const run = cliOn(location).start('run', '--id', 'job', '--', 'sh', '-c', 'echo up; sleep 1000')
      await run.shows(/up/)
      run.child.kill('SIGKILL')
      await run.done
      await followAdvice(location(), 'run', '--session', 'job', '--', 'true')
      await cliOn(location).ok('run', '--session', 'job', '--', 'true')
    })
  },
  ['sqlite'],
)

eachStore(
  'trouble that fails no call',
  (test, { open }) => {
    test('a cache that cannot be saved is a warning', async () => {
      const kinds = []
      const store = await open({ onWarning: ({ kind }) => kinds.push(kind) })
      mkdirSync(store.folders.cache, { recursive: true })
      writeFileSync(join(store.folders.cache, 'workspace'), 'in the way')
      await snapshot(store, writeTree({ file: noise(1_000_000) }))
      assert.equal(kinds, ['cache_failed'])
    })
  },
  ['sqlite'],
)
