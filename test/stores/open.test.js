import { once } from 'node:events'
import * as fs from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { inspect } from 'node:util'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { defaultLocation, memoryAdapter } from '#internal'
import { rejects, until } from '../support/async.js'
import { scratch, writeTree } from '../support/files.js'
import { freePort } from '../support/ports.js'
import { eachStore } from '../support/stores.js'
import { batch, inProcess, tidy } from './support.js'

const { open } = tidy(test)

test('a location that names no store is refused without repeating a password', async () => {
  const dir = writeTree({ file: 'mine' })
  const at = `127.0.0.1:${await freePort()}`
  const locations = [
    '',
    ' ',
    undefined,
    {},
    'memory:x',
    `redis://me:hunter2@${at}`,
    join(dir, 'file'),
    join(dir, 'file/a'),
  ]
  const servers = ['', `me:hunter2/x@${at}`, `me:12?hunter2@${at}`, `me:12,hunter2@${at}`, `${at},http://${at}`]
  const queries = [
    'namespace=a.b',
    'namespace=A',
    `namespace=${'a'.repeat(65)}`,
    'replicas=6',
    'creds=hunter2',
    'typo=1',
  ]
  locations.push(...servers.map((rest) => `nats://${rest}`), ...queries.map((query) => `nats://${at}?${query}`))
  for (const location of locations)
    assert.not.match(inspect(await rejects(open(location), 'invalid_location')), 'hunter2')
  await rejects(open(join(dir, 'store'), { namespace: 'a' }), 'invalid_location')
  assert.equal(fs.readdirSync(dir), ['file'])
})

test('a server that is not there gives one error with no password, and leaves no cache', async () => {
  const at = `127.0.0.1:${await freePort()}`
  const warnings = []
  const onWarning = (warning) => warnings.push(warning)
  const error = await rejects(open(`nats://me:hunter2@${at}`, { patience: 1, onWarning }), 'store_unavailable')
  assert.match(error.message, `Cannot reach nats://${at}`)
  assert.not.match(inspect([error, warnings]), 'hunter2')
  assert.equal(fs.readdirSync(process.env.BELAY_CACHE), [])
})

test('a server that never speaks is given up, and does not keep the process alive', async () => {
  const silent = createServer().listen(0, '127.0.0.1').unref()
  await once(silent, 'listening')
  const main = (openStore, location) =>
    openStore(location, { signal: AbortSignal.abort() }).catch((error) => console.log(error.kind))
  const child = inProcess(main, [`nats://127.0.0.1:${silent.address().port}`])
  assert.is(await child.ended, 0)
  assert.equal(child.lines(), ['store_unavailable'])
})

test('a system other than Linux and macOS is told at once that it is not supported', async () => {
  const child = inProcess(async (openStore) => {
    for (const value of ['win32', 'freebsd']) {
      Object.defineProperty(process, 'platform', { value })
      await openStore('memory:').catch((error) => console.log(error.kind))
    }
  }, [])
  await child.ended
  assert.equal(child.lines(), ['unsupported_system', 'unsupported_system'])
})

test('each memory: is a new store, and an adapter can be shared', async () => {
  const adapter = memoryAdapter()
  await (await open(adapter)).logs.append('a', batch(1))
  await (await open('memory:')).logs.append('a', batch(1))
  assert.is(await (await open(adapter)).logs.last('a'), 1)
  assert.is(await (await open('memory:')).logs.last('a'), 0)
})

test('the default location is BELAY_STORE, else a folder of the user', () => {
  process.env.BELAY_STORE = scratch()
  assert.is(defaultLocation(), process.env.BELAY_STORE)
  process.env.BELAY_STORE = ''
  assert.match(defaultLocation(), /^\/.+\/belay$/)
})
test.run()

eachStore('processes', (test, { open, location }) => {
  test('processes that race to make a store get the same one', async () => {
    const main = async (openStore, location) => {
      console.log('ready')
      await new Promise((resolve) => process.stdin.on('end', resolve).resume())
      const store = await openStore(location)
      console.log(store.id)
      await store.close()
    }
    const racers = [1, 2, 3, 4].map(() => inProcess(main, [location()]))
    await until(() => racers.every((racer) => racer.lines().length > 0))
    for (const racer of racers) racer.stdin.end()
    assert.equal(await Promise.all(racers.map(({ ended }) => ended)), [0, 0, 0, 0])
    const { id } = await open()
    for (const racer of racers) assert.equal(racer.lines(), ['ready', id])
  })

  test('a follower keeps its process alive, and closing lets it end', async () => {
    const { logs } = await open()
    await logs.append('a', batch(1))
    const main = async (openStore, location) => {
      const store = await openStore(location)
      void store.records.watch('r/', store.signal)[Symbol.asyncIterator]().next()
      void store.logs.follow('never', 0)[Symbol.asyncIterator]().next()
      for await (const { last } of store.logs.follow('a', 0)) {
        console.log(last)
        if (last === 2) await store.close()
      }
    }
    const child = inProcess(main, [location()])
    await until(() => child.lines().length > 0)
    await logs.append('a', batch(2))
    assert.is(await child.ended, 0)
    assert.equal(child.lines(), ['1', '2'])
  })
})
