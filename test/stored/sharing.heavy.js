// The real Belay 0.1.0 and this version, on one store.
import * as fs from 'node:fs'
import { join } from 'node:path'
import { openStore } from 'belay'
import { suite } from 'uvu'
import * as assert from 'uvu/assert'
import { builtProject, edit, outputsIn, sh } from '../copies/c-project.js'
import { inventoryOf } from '../history/support.js'
import { documentedUsers } from '../stores/documented.js'
import { cliOn } from '../support/cli.js'
import { needPackages } from '../support/debian.js'
import { scratch, writeTree } from '../support/files.js'
import { startNats } from '../support/nats.js'
import { buildFirstRelease } from './first-release.js'

needPackages('make', 'gcc', 'libc6-dev')
process.env.BELAY_CACHE = scratch()
const main = buildFirstRelease()

/** For each kind of store, the location of a new one, and what removes it. */
const places = {
  embedded: () => ({ location: join(scratch(), 'store') }),
  async JetStream() {
    const { port, kill } = await startNats({ config: documentedUsers('red') })
    const as = (user) => `nats://${user}:${user}@127.0.0.1:${port}?namespace=red`
    await cliOn(as('admin'), { main }).ok('snapshot', scratch())
    return { location: as('red'), stop: kill }
  },
}

const shell = (cli, line, ...options) => cli.ok('run', ...options, '--', 'sh', '-c', line)
const BUILD = 'make -s && ./app'

/** What 0.1.0 can leave by chance, since it writes files in any order. */
const LOOK_FRESH = 'touch obj/main.o app'

async function staleProject() {
  const dir = await builtProject()
  sh(dir, edit('TWO'))
  return dir
}

for (const [kind, make] of Object.entries(places)) {
  const test = suite(`sharing with 0.1.0 (${kind})`)
  let place
  const current = cliOn(() => place.location)
  const first = current.with({ main })
  test.before.each(async () => {
    place = await make()
  })
  test.after.each(() => place.stop?.())

  async function inventory() {
    const store = await openStore(place.location)
    return inventoryOf(store).finally(() => store.close())
  }

  async function checkedOut(moment, cli = current) {
    const dir = scratch()
    await cli.ok('checkout', moment, dir)
    return dir
  }

  test('each reads, resumes and forks the sessions of the other, also while the other runs', async () => {
    const gate = join(scratch(), 'gate')
    const waiting = `echo first > log; echo waiting; until test -e ${gate}; do sleep 0.05; done`
    const running = first.start('run', '--id', 'a', '--', 'sh', '-c', waiting)
    await running.shows(/waiting/)
    await shell(current, 'echo current > log', '--id', 'b')
    await current.ok('gc')
    fs.writeFileSync(gate, '')
    assert.is((await running.done).code, 0)

    await shell(current, 'echo current >> log', '--session', 'a')
    await shell(first, 'echo first >> log', '--session', 'b')
    for (const [name, cli] of Object.entries({ first, current })) {
      assert.is(await cli.ok('cat', 'a', 'log'), 'first\ncurrent\n')
      await cli.ok('fork', 'b', '--id', name)
      assert.is(await shell(cli, 'cat log', '--session', name), 'current\nfirst\n')
    }
    await current.ok('verify')
  })

  test("0.1.0's gc refuses and frees nothing once a capture is stored", async () => {
    await shell(first, 'head -c 100000 /dev/urandom > file', '--id', 'garbage')
    await first.ok('gc')
    await shell(current, 'true', '--id', 's', '--seed', await builtProject())
    await first.ok('rm', 'garbage')
    const before = await inventory()
    assert.match(await first.fails('gc'), /format 2/)
    assert.equal(await inventory(), before)

    assert.ok((await current.json('gc')).freedBytes >= 100_000)
    assert.match(await first.fails('gc'), /format 2/)
    assert.is(outputsIn(await checkedOut('s')), 'fresh')
  })

  test('0.1.0 refuses a session that has had a service, and frees none of it', async () => {
    const module = `export default { name: 'serving', turn: (turn) => turn.service('server', 'sleep', ['600']) }`
    const worker = current.start('worker', join(writeTree({ 'loop.mjs': module }), 'loop.mjs'))
    await worker.shows(/serving/)
    await current.ok('spawn', 'serving', '--id', 's')
    await current.ok('send', 's')
    worker.child.kill()
    await worker.done
    const before = await inventory()
    for (const command of [['replay', 's'], ['rm', 's'], ['gc']])
      assert.match(await first.fails(...command), /format 2/)
    assert.equal(await inventory(), before)
  })

  test('0.1.0 refuses an archive with captures, and makes one without, which opens here', async () => {
    const [ours, theirs] = [join(scratch(), 'ours'), join(scratch(), 'theirs')]
    await shell(current, 'true', '--id', 's', '--seed', await staleProject())
    await current.ok('export', 's', ours)
    await first.ok('export', 's', theirs)
    await current.ok('rm', 's')
    await current.ok('gc')
    const before = await inventory()
    assert.match(await first.fails('import', ours), /format 2/)
    assert.equal(await inventory(), before)
    await current.ok('import', theirs)
    assert.is(await shell(current, BUILD, '--session', 's'), 'TWO\n')
  })

  test("0.1.0's snapshots and sessions err towards a rebuild", async () => {
    const ref = (await first.ok('snapshot', await staleProject())).trim()
    assert.is(outputsIn(await checkedOut(ref)), 'stale')
    assert.is(await shell(current, BUILD, '--seed', ref), 'TWO\n')

    await shell(first, LOOK_FRESH, '--id', 'kept', '--seed', ref)
    await shell(first, 'true', '--id', 'evicted', '--seed', ref, '--discard')
    await current.ok('fork', 'kept', '--id', 'fork')
    for (const id of ['kept', 'evicted', 'fork']) assert.is(await shell(current, BUILD, '--session', id), 'TWO\n')
    assert.is(await shell(current, 'make -q && echo fresh', '--session', 'kept'), 'fresh\n')
    await current.ok('rewind', 'kept@3')
    assert.is(await shell(current, 'make -q || echo stale', '--session', 'kept'), 'stale\n')
  })

  test('after 0.1.0 has rebuilt a folder, its files get their recorded times back', async () => {
    await shell(current, 'true', '--id', 'stale', '--seed', await staleProject(), '--discard')
    await shell(first, LOOK_FRESH, '--session', 'stale')
    assert.is(await shell(current, BUILD, '--session', 'stale'), 'TWO\n')

    await shell(current, 'true', '--id', 'fresh', '--seed', await builtProject(), '--discard')
    await shell(first, 'touch main.c', '--session', 'fresh')
    assert.is(await shell(current, 'make -q && echo fresh', '--session', 'fresh'), 'fresh\n')
  })

  test('after 0.1.0 has changed the files, neither the earlier times nor its own are trusted', async () => {
    await shell(current, 'true', '--id', 's', '--seed', await builtProject())
    const root = (await shell(first, `${edit('TWO')} && ${LOOK_FRESH} && pwd`, '--session', 's')).trim()
    assert.is(outputsIn(await checkedOut('s')), 'stale')
    assert.is(outputsIn(await checkedOut('s@1')), 'fresh')
    writeTree({ 'by-hand': 'stays\n' }, root)
    assert.is(await shell(current, `${BUILD} && cat by-hand`, '--session', 's'), 'TWO\nstays\n')
  })

  test.run()
}
