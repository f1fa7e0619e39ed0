import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import * as belay from 'belay'
import { Header } from 'tar/header'
import * as assert from 'uvu/assert'
import { collect, rejects } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { noise } from '../workspace/support.js'
import { atEachWrite, edited, editorOf, flipped, inventoryOf, seedOf } from './support.js'

const { exportSession, gc, importSession, openStore, removeSession, replay, verify } = belay
const newFile = () => join(scratch(), 'session.belay')

async function exported(store, id, options) {
  const file = newFile()
  await exportSession(store, id, file, options)
  return file
}

/** Has enough large values for several parts. */
async function talkative(turn, input) {
  await turn.step('write', () => void writeTree({ big: noise(600_000), note: input }, turn.root))
  await turn.step('large', () => noise(700_000, 1), { files: false })
  turn.remember(
    new Map([[1n, new Date(5)]]),
    await turn.step('fail', () => Promise.reject(new RangeError('no'))).catch((error) => error),
  )
  return input
}

eachStore('archives', (test, { open }) => {
  test('a session replays identically in the embedded store, and again once it is back', async () => {
    const store = await open()
    const session = await rigOf(store, talkative, { placement: 'per-session' }).newSession(
      await seedOf(store, { a: '0' }),
    )
    const { id } = session
    await session.send('first', { key: 'k' })
    await session.send('second')
    await session.rewind(1)
    await session.send('third')
    await session.shutdown()
    const storyIn = async (where) => [
      await eventsOf(where, id),
      await replay(where, id, { turns: true }),
      await belay.blame(where, id, 'note'),
    ]
    const story = await storyIn(store)

    const embedded = await openStore(join(scratch(), 'store'))
    const file = await exported(store, id)
    assert.is(fs.statSync(file).mode & 0o777, 0o600)
    assert.match(
      execFileSync('tar', ['-tf', file], { encoding: 'utf8' }),
      /^belay-session.json\n(journal.*\n){2,}(content.*\n)+checksum\n$/,
    )
    await importSession(embedded, file)
    await gc(embedded)
    assert.equal(await storyIn(embedded), story)
    await rejects(importSession(store, file), 'session_exists')
    await rejects(exportSession(store, id, file), 'invalid_argument')

    await removeSession(store, id)
    await gc(store)
    await importSession(store, await exported(embedded, id))
    await embedded.close()
    assert.equal([await storyIn(store), await verify(store)], [story, { ok: true, problems: [] }])
    for (const after of [1, 9, 20])
      assert.equal(await collect(belay.readEvents(store, id, { after })), story[0].slice(after))
    const resumed = await rigOf(store, talkative, { placement: 'per-session' }).resumeSession(id)
    assert.equal([await resumed.send('ignored', { key: 'k' }), readTree(resumed.root).note], ['first', 'third'])
  })

  test('subscribers get an imported session whole, and can go on from inside it', async () => {
    const source = await openStore('memory:')
    const session = await rigOf(source, talkative, { placement: 'per-session' }).newSession()
    for (const input of ['a', 'b']) await session.send(input)
    const [file, events] = [await exported(source, session.id), await eventsOf(source, session.id)]
    await source.close()
    const store = await open()
    async function upToLast(stream) {
      const seen = []
      for await (const event of stream) if (seen.push(event) && event.seq === events.length) return seen
    }
    const [one, all] = [
      upToLast(belay.subscribe(store, session.id, { after: 12 })),
      upToLast(belay.subscribeAll(store)),
    ]
    await importSession(store, file)
    assert.equal(await one, events.slice(12))
    const rest = await upToLast(belay.subscribeAll(store, { after: (await all)[11].cursor }))
    assert.equal(
      rest.map(({ seq }) => seq),
      events.slice(12).map(({ seq }) => seq),
    )
  })

  test('an imported open turn does not run by itself, and removing its session leaves the original alone', async () => {
    const source = await openStore('memory:')
    const original = await rigOf(source, (turn) => turn.exec('sleep', ['600']), {
      placement: 'per-session',
    }).newSession()
    await original.submit(null)
    const { leader } = await eventOf(source, original.id, 'step.spawned')
    const file = await exported(source, original.id)

    const store = await open()
    const rig = rigOf(store, () => 'ran', { placement: 'per-session' })
    const supervisor = await belay.createSupervisor(rig)
    const { seq } = await importSession(store, file)
    assert.not(await inventoryOf(store).then((names) => names.some((name) => /^(agenda|mail)/.test(name))))
    assert.is(await (await supervisor.spawn()).send(null), 'ran')
    assert.is(await store.logs.last(original.id), seq)
    await supervisor.stop()
    assert.equal(await removeSession(store, original.id), { folders: [] })
    assert.equal([fs.existsSync(original.root), process.kill(leader.pid, 0)], [true, true])
    await source.close()
  })

  test('a session exported while live can be put back while its former owner still runs', async () => {
    const store = await open()
    const session = await edited(store, { a: '0' })
    const file = await exported(store, session.id)
    await session.shutdown()
    await removeSession(store, session.id)
    const other = await open()
    await importSession(other, file)
    assert.equal(readTree((await editorOf(other).resumeSession(session.id)).root), { a: '0' })
  })

  test('wherever an import is killed, there is a whole session or none, and gc frees the rest', async () => {
    const source = await openStore('memory:')
    const { id } = await edited(source, { a: '0' }, { one: { a: '1' } })
    const [file, events] = [await exported(source, id), await eventsOf(source, id)]
    await source.close()
    const store = await open()
    const outcomes = new Set()
    await atEachWrite(async (dying) => {
      await dying(store, (mortal) => () => importSession(mortal, file))
      await gc(store)
      const isThere = (await store.logs.last(id)) > 0
      outcomes.add(isThere)
      if (isThere) {
        assert.equal([await eventsOf(store, id), (await verify(store)).problems], [events, []])
        await removeSession(store, id)
        await gc(store)
      }
      assert.equal(await inventoryOf(store), [])
    })
    assert.equal([...outcomes], [false, true])
  })

  test('a gc in the middle of an import takes nothing from it', async () => {
    const source = await openStore('memory:')
    const { id } = await edited(source, { a: noise(600_000) })
    const file = await exported(source, id)
    await source.close()
    const store = await open()
    const collector = await simulate(store)
    const intercept = async (call, proceed) => (/append|put/.test(call) && (await gc(collector)), proceed())
    await importSession(await simulate(store, { intercept }), file)
    assert.equal((await verify(await open())).problems, [])
  })

  test('an archive that is cut short, altered, too large or has paths is refused, and leaves nothing', async () => {
    const source = await openStore('memory:')
    const { id } = await edited(source, { a: noise(9_000_000) }, { one: { b: '1' } })
    const whole = fs.readFileSync(await exported(source, id))
    await source.close()
    const store = await open()
    const withHeader = (fields) => {
      const bytes = Buffer.from(whole)
      const old = new Header(bytes, 1024)
      new Header({ path: old.path, size: old.size, type: 'File', ...fields }).encode(bytes.fill(0, 1024, 1536), 1024)
      return bytes
    }
    async function refuses(bytes, kind = 'invalid_archive', options = {}) {
      const dir = writeTree({ 'in/archive': bytes })
      await rejects(importSession(store, join(dir, 'in/archive'), options), kind)
      assert.equal([await inventoryOf(store), fs.readdirSync(dir, { recursive: true }).length], [[], 2])
    }
    for (const length of [0, 100, 1024, whole.length >> 1, whole.length - 2048, whole.length - 1])
      await refuses(whole.subarray(0, length))
    for (const at of [530, 1030, 1600, whole.length - 20_000, whole.length - 1530]) await refuses(flipped(whole, at))
    await refuses(Buffer.concat([whole, whole]))
    for (const path of ['../escaped', '/tmp/escaped', 'content/../../escaped']) await refuses(withHeader({ path }))
    await refuses(withHeader({ type: 'SymbolicLink', linkpath: '/' }))
    await refuses(withHeader({ size: 2 ** 40 }))
    await refuses(whole, 'limit_exceeded', { maxBytes: whole.length - 1 })
    await rejects(importSession(store, scratch()), 'file_not_found')
    await importSession(store, join(writeTree({ whole }), 'whole'), { maxBytes: whole.length + 1000 })
  })
})

eachStore(
  'secrets in archives',
  (test, { open }) => {
    const KEY = ['-----BEGIN EC PRIVATE', 'KEY-----\nabc\n'].join(' ')

    test('files that look like secrets are named, even if they were removed long ago', async () => {
      const store = await open()
      const secrets = {
        '.env': 'A=1',
        '.git/config': '[remote]\n url = https://me:hunter2@example.com/x\n',
        '.npmrc': '//example.com/:_authToken=abc',
        'api/.env.production': 'A=1',
        'certs/server.pem': KEY,
        'config/master.key': '0123abcd',
        'deploy/id_ed25519': KEY,
        'service-account.json': '{ "private_key": "x" }',
      }
      const removal = Object.fromEntries(Object.keys(secrets).map((path) => [path, null]))
      const { id } = await edited(store, { '.env': '' }, { add: secrets }, { remove: removal })
      const [file, paths] = [newFile(), Object.keys(secrets)]
      const error = await rejects(exportSession(store, id, file), 'secrets_found')
      assert.equal([error.paths, paths.filter((path) => !error.message.includes(path))], [paths, []])
      const rest = await rejects(exportSession(store, id, file, { allowSecrets: paths.slice(1) }), 'secrets_found')
      assert.equal([rest.paths, fs.readdirSync(join(file, '..'))], [['.env'], []])
      await exportSession(store, id, file, { allowSecrets: true })
    })

    test('keys and settings are recognised in each of their usual forms', async () => {
      const store = await open()
      const forms = [
        ['ta.key', '-----BEGIN OpenVPN Static key V1-----\nabc'],
        ['deploy_rsa', ['---- BEGIN SSH2 ENCRYPTED PRIVATE', 'KEY ----'].join(' ')],
        ['.kube/config', 'password: hunter2'],
        ['.kube/config', 'client-key-data: abc'],
        ['.docker/config.json', '{"auths":{"r":{"identitytoken":"abc"}}}'],
        ['.docker/config.json', '{"auths":{"r":{"auth": "abc"}}}'],
        ['.envrc', 'export SECRET_KEY_BASE=abc'],
        ['.envrc', 'export GITHUB_TOKEN_RW="abc"'],
        ['.envrc', 'export DB_PASS=hunter2'],
        ['.envrc', 'export DATABASE_URL=postgres://me:hunter2@example.com/db'],
        ['.pypirc', 'password = $ecret99'],
        ['.pypirc', 'password = [hunter2'],
        ['.npmrc', '//example.com/:_password=$ecret99'],
        ['.kube/config', 'password: "{hunter2"'],
        ['.envrc', "export DB_PASS='$ecret99'"],
        ['.envrc', "export URL='postgres://me:$ecret99@example.com/db'"],
        ['.envrc', 'export DB_PASS=$2b$10$abc'],
        ['.yarnrc.yml', 'npmAuthIdent: "me:hunter2"'],
        ['.git/config', `url = https://${'0a'.repeat(20)}@example.com/x`],
      ]
      const files = Object.fromEntries(forms.map(([name, text], i) => [`${i}/${name}`, text]))
      const { paths } = await rejects(exportSession(store, (await edited(store, files)).id, newFile()), 'secrets_found')
      assert.equal(paths, Object.keys(files).sort())
    })

    test('templates, public keys and the files of installed packages pass', async () => {
      const store = await open()
      const { id } = await edited(store, {
        '.docker/config.json': '{ "auths": { "example.com": {} }, "credsStore": "desktop" }',
        '.envrc': 'export API_KEY="$(pass api)"\nexport URL=postgres://me:$PASSWORD@localhost:5432/db',
        '.env.example': 'A=',
        '.env/bin/python': 'a virtual environment',
        '.git/config': '[remote]\n url = https://example.com/x\n',
        '.npmrc': '//example.com/:_authToken=${TOKEN}\nalways-auth=true\nauth-type=web',
        'ca.pem': '-----BEGIN CERTIFICATE-----',
        'id_rsa.pub': 'ssh-rsa AAAA',
        'public.key': '-----BEGIN PUBLIC KEY-----',
        'src/env.ts': 'export {}',
        'node_modules/tls-thing/test/key.pem': KEY,
      })
      assert.ok(fs.existsSync(await exported(store, id)))
    })
  },
  ['memory'],
)
