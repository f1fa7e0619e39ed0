import * as fs from 'node:fs'
import { join } from 'node:path'
import { inspect } from 'node:util'
import { nkeys } from 'nats'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { collect, rejects, until, withRetry } from '../support/async.js'
import { readTree, writeTree } from '../support/files.js'
import { runNats, startNats } from '../support/nats.js'
import { freePort } from '../support/ports.js'
import { makeCertificates } from './certificates.js'
import { deployment, documentedUsers } from './documented.js'
import { batch, count, take, tidy } from './support.js'

const { open, own } = tidy(test)

async function use(store) {
  const id = `log${await store.logs.cursor()}`.replaceAll('.', '-')
  const heard = take(store.logs.follow(id, 0), 1)
  assert.ok(await store.logs.append(id, batch(1)))
  await heard
  await store.blobs.put('b/a', Buffer.alloc(100_000))
  await store.blobs.remove('b/a')
  await store.compact()
}

test('a password works from the location or the options, and is never shown', async () => {
  const { port, url } = await own(startNats({ config: 'authorization { user: "me", password: "hunter2/@?" }' }))
  const store = await open(`nats://me:${encodeURIComponent('hunter2/@?')}@127.0.0.1:${port}`)
  assert.is(store.location, url)
  assert.is((await open(url, { user: 'me', pass: 'hunter2/@?' })).id, store.id)
  assert.is((await open(`nats://me@127.0.0.1:${port}`, { pass: 'hunter2/@?' })).id, store.id)
  await rejects(open(url), 'store_refused')
  assert.not.match(inspect(await rejects(open(`nats://me:hunter2@127.0.0.1:${port}`), 'store_refused')), 'hunter2')
})

test('a token works from the location or the options', async () => {
  const { port, url } = await own(startNats({ config: 'authorization { token: "sesame" }' }))
  assert.is((await open(`nats://sesame@127.0.0.1:${port}`)).id, (await open(url, { token: 'sesame' })).id)
  await rejects(open(url, { token: 'barley' }), 'store_refused')
})

const seedOf = (pair) => Buffer.from(pair.getSeed()).toString()
const savedOnWindows = (text) => `\uFEFF${text.replaceAll('\n', '\r\n')}`

test('an nkey works from a file, however it was saved', async () => {
  const [user, stranger] = [nkeys.createUser(), nkeys.createUser()]
  const dir = writeTree({ user: savedOnWindows(`${seedOf(user)}\n\n`), stranger: seedOf(stranger), junk: 'junk' })
  const { url } = await own(startNats({ config: `authorization { users: [{ nkey: ${user.getPublicKey()} }] }` }))
  await use(await open(`${url}?nkey=${join(dir, 'user')}`))
  await rejects(open(url, { nkey: join(dir, 'stranger') }), 'store_refused')
  await rejects(open(url, { nkey: join(dir, 'junk') }), 'invalid_location')
})

test('a creds file works, however it was saved', async () => {
  const [operator, system, account, user] = ['Operator', 'Account', 'Account', 'User'].map((kind) =>
    nkeys[`create${kind}`](),
  )
  const jwt = (issuer, subject, claims) => {
    const body = { iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats: { version: 2, ...claims } }
    const parts = [{ typ: 'JWT', alg: 'ed25519-nkey' }, body].map((part) => Buffer.from(JSON.stringify(part)))
    const signed = parts.map((part) => part.toString('base64url')).join('.')
    return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString('base64url')}`
  }
  const unlimited = { subs: -1, data: -1, payload: -1 }
  const limits = { ...unlimited, conn: -1, imports: -1, exports: -1, wildcards: true, disk_storage: -1, streams: -1 }
  const noJetStream = { ...limits, disk_storage: 0, streams: 0 }
  const config = `operator: ${jwt(operator, operator, { type: 'operator' })}
    system_account: ${system.getPublicKey()}
    resolver: MEMORY
    resolver_preload {
      ${system.getPublicKey()}: ${jwt(operator, system, { type: 'account', limits: noJetStream })}
      ${account.getPublicKey()}: ${jwt(operator, account, { type: 'account', limits })}
    }`
  const block = (label, text) => `-----BEGIN ${label}-----\n${text}\n------END ${label}------\n\n`
  const creds =
    block('NATS USER JWT', jwt(account, user, { type: 'user', ...unlimited })) + block('USER NKEY SEED', seedOf(user))
  const dir = writeTree({
    clean: creds,
    windows: savedOnWindows(creds),
    pasted: creds.replaceAll('\n', ' \n'),
    junk: 'junk',
  })

  const { url } = await own(startNats({ config }))
  await use(await open(`${url}?creds=${join(dir, 'clean')}`))
  await use(await open(url, { creds: join(dir, 'windows') }))
  await use(await open(url, { creds: join(dir, 'pasted') }))
  await rejects(open(url, { creds: join(dir, 'junk') }), 'invalid_location')
  await rejects(open(url), 'store_refused')
})

test('TLS checks the authority and the address, can show a client certificate, and never falls back', async () => {
  const dir = makeCertificates({ server: 'IP:127.0.0.1', client: 'DNS:client', misnamed: 'DNS:localhost' })
  const [ca, cert, key] = ['ca.pem', 'client.pem', 'client.key'].map((name) => join(dir, name))
  const serving = (name, more = '') =>
    own(startNats({ config: `tls { cert_file: "${dir}/${name}.pem", key_file: "${dir}/${name}.key", ${more} }` }))

  const { port, url } = await serving('server', `ca_file: "${ca}", verify: true`)
  await use(await open(`tls://127.0.0.1:${port}?ca=${ca}&cert=${cert}&key=${key}`))
  await use(await open(url, { tls: { ca, cert, key } }))
  await rejects(open(url, { tls: { cert, key } }), 'store_refused')
  await rejects(open(url, { tls: { ca } }), 'store_refused')
  await rejects(open((await serving('misnamed')).url, { tls: { ca } }), 'store_refused')
  await rejects(open(`tls://127.0.0.1:${(await own(startNats())).port}`), 'store_refused')
})

const documented = (name) => deployment.match(new RegExp(`\`\`\`conf\n# ${name}\n([^\`]+)`))[1]
const quoted = (port) => `"127.0.0.1:${port}"`

test('namespaces share nothing, and the documented permissions hold a user to one', async () => {
  const { url } = await own(startNats({ config: documentedUsers('red') }))
  const as = (user, namespace) => open(url, { user, pass: user, namespace })

  const blue = await as('admin', 'blue')
  await blue.logs.append('secret', batch(1))
  await blue.records.put('r/secret', Buffer.from(''))
  await blue.blobs.put('b/secret', Buffer.from(''))
  await as('admin', 'red')
  const red = await as('red', 'red')
  for (const list of [red.logs.list(), red.records.list('r/'), red.blobs.list('b/')])
    assert.equal(await collect(list), [])
  assert.is.not(red.folders.cache, blue.folders.cache)
  await use(red)
  await rejects(as('red', 'blue'), 'store_refused')
})

test('the documented permissions serve in a domain too, and a denial there is a refusal', async () => {
  const { url } = await own(startNats({ jetstream: 'domain: hub', config: documentedUsers('red') }))
  const as = (user, namespace) => open(url, { user, pass: user, namespace, domain: 'hub' })
  await Promise.all([as('admin', 'red'), as('admin', 'blue')])
  await use(await as('red', 'red'))
  await rejects(as('red', 'blue'), 'store_refused')
})

test('the documented accounts keep tenants apart, even under one namespace', async () => {
  const port = await freePort()
  const config = documented('tenants.conf').replaceAll('50GB', '50MB')
  await own(runNats(config, { env: { LISTEN: quoted(port), RED_PASSWORD: 'red', BLUE_PASSWORD: 'blue' } }))
  await use(await open(`nats://red:red@127.0.0.1:${port}`))
  assert.equal(await collect((await open(`nats://blue:blue@127.0.0.1:${port}`)).logs.list()), [])
})

test('the documented single server runs, and keeps what it acknowledged when it is killed', async () => {
  const [dir, port] = [makeCertificates({ server: 'IP:127.0.0.1' }), await freePort()]
  const server = await own(
    runNats(documented('one.conf'), { dir, env: { LISTEN: quoted(port), BELAY_PASSWORD: 'pw' } }),
  )
  const location = `tls://belay:pw@127.0.0.1:${port}?ca=${dir}/ca.pem`
  await (await open(location)).logs.append('a', batch(1))
  await server.restart()
  assert.is(await (await open(location)).logs.last('a'), 1)
})

test('the documented three servers run, with three copies of everything', async () => {
  const certificates = makeCertificates({ server: 'IP:127.0.0.1' })
  const ports = await Promise.all(count(6).map(freePort))
  const routes = Object.fromEntries(count(3).map((n) => [`ROUTE_${n}`, `nats://127.0.0.1:${ports[n + 2]}`]))
  const servers = []
  for (const n of count(3)) {
    const dir = writeTree(readTree(certificates))
    const env = { NAME: `n${n}`, LISTEN: quoted(ports[n - 1]), CLUSTER_LISTEN: quoted(ports[n + 2]), ...routes }
    servers.push(
      await own(
        runNats(documented('three.conf').replace('150GB', '150MB'), { dir, env: { ...env, BELAY_PASSWORD: 'pw' } }),
      ),
    )
  }
  const addresses = ports.slice(0, 3).map((port) => `127.0.0.1:${port}`)
  const store = await until(() => open(`tls://belay:pw@${addresses.join()}?ca=${certificates}/ca.pem`).catch(() => {}))
  await withRetry(() => use(store))
  await until(() => servers.every(({ dir }) => fs.readdirSync(join(dir, 'data/jetstream/BELAY/streams')).length === 10))
})
test.run()
