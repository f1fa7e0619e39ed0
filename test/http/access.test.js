import { once } from 'node:events'
import { get } from 'node:http'
import { Readable } from 'node:stream'
import { json } from 'node:stream/consumers'
import { snapshot } from 'belay'
import { createHandler } from 'belay/http'
import { Hono } from 'hono'
import * as assert from 'uvu/assert'
import { writeTree } from '../support/files.js'
import { eventsOf, rigOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { clientOf, serve, TOKEN } from './support.js'

const authorization = `Bearer ${TOKEN}`

/** Asks the test's own server under another name, which fetch will not do. */
async function askAs(host, url) {
  const [response] = await once(get(url, { headers: { host, authorization } }), 'response')
  return [response.statusCode, (await json(response)).error?.kind]
}

eachStore(
  'access to the server',
  (test, { open }) => {
    test('every route needs the token, in the header', async () => {
      const store = await open()
      const { id } = await rigOf(store, () => {}).newSession()
      const api = await serve(store)
      const reads = ['store', 'sessions', 'changes', 'tree', 'file', 'diff', 'patch', 'nothing', `sessions/${id}`]
      for (const path of [...reads, ...['events', 'log', 'replay', 'blame'].map((end) => `sessions/${id}/${end}`)]) {
        const response = await fetch(`${api.url}api/${path}?token=${TOKEN}`, { headers: { cookie: `token=${TOKEN}` } })
        assert.equal([response.status, response.headers.get('www-authenticate')], [401, 'Bearer'], path)
      }
      for (const wrong of ['', 'Bearer', TOKEN, `Basic ${TOKEN}`, authorization.slice(0, -1), `${authorization}x`]) {
        for (const path of [
          'sessions',
          ...['send', 'submit', 'answer', 'tell', 'interrupt'].map((end) => `sessions/${id}/${end}`),
        ])
          await api.refuses(401, 'unauthorized', path, {}, { authorization: wrong })
      }
      assert.is((await eventsOf(store, id)).length, 3)
      await api.json('sessions', undefined, { authorization: `bearer ${TOKEN}` })
    })

    test('a foreign host is refused, even with the token, unless it is allowed', async () => {
      const { url } = await serve(await open(), { hosts: ['belay.example'] })
      for (const host of ['other.example', 'localhost.other.example', '127.0.0.1.other.example:80']) {
        for (const path of ['', 'api/sessions']) assert.equal(await askAs(host, url + path), [403, 'foreign_host'])
      }
      for (const host of ['localhost:1234', '[::1]:1234', 'Belay.example'])
        assert.equal(await askAs(host, `${url}api/sessions`), [200, undefined])
    })

    test('another origin is refused, even with the token, unless it is allowed', async () => {
      const allowed = 'http://localhost:5173'
      const api = await serve(await open(), { origins: [allowed] })
      for (const origin of ['https://other.example', 'http://127.0.0.1:1', 'http://localhost:5174', 'null'])
        await api.refuses(403, 'foreign_origin', 'sessions', undefined, { origin })
      await api.json('sessions', undefined, { origin: new URL(api.url).origin })

      const asking = {
        origin: allowed,
        'access-control-request-method': 'GET',
        'access-control-request-headers': 'authorization',
      }
      const preflight = await fetch(`${api.url}api/sessions`, { method: 'OPTIONS', headers: asking })
      assert.equal([preflight.status, preflight.headers.get('access-control-allow-headers')], [204, 'authorization'])
      for (const path of ['sessions', 'changes', 'sessions/nobody'])
        assert.is((await api(path, undefined, { origin: allowed })).headers.get('access-control-allow-origin'), allowed)
    })

    test('a body may reach the limit but not pass it, with or without a length', async () => {
      const store = await open()
      const { id } = await rigOf(store, (_, input) => input.length).newSession()
      const api = await serve(store)
      const bodyOf = (bytes) => `{"input":"${'x'.repeat(bytes - 12)}"}`
      assert.is((await api.json(`sessions/${id}/send`, bodyOf(8 << 20))).output, (8 << 20) - 12)
      await api.refuses(413, 'body_too_large', `sessions/${id}/send`, bodyOf((8 << 20) + 1))

      const { url } = await serve(store, { maxBodyBytes: 100 })
      const stream = (bytes) =>
        fetch(`${url}api/sessions/${id}/send`, {
          method: 'POST',
          headers: { authorization },
          duplex: 'half',
          body: Readable.from([Buffer.from(bodyOf(bytes))]),
        })
      assert.equal([(await stream(100)).status, (await stream(101)).status], [200, 413])
    })

    test("a session's HTML and SVG are served as text that can run nothing", async () => {
      const store = await open()
      const files = { 'a.html': '<script>alert(1)</script>', 'a.svg': '<svg onload="alert(1)"/>' }
      const ref = await snapshot(store, writeTree(files))
      const api = await serve(store)
      for (const [path, content] of Object.entries(files)) {
        const response = await api(`file?at=${ref}&path=${path}`)
        assert.is(await response.text(), content)
        assert.is(response.headers.get('content-type'), 'text/plain; charset=utf-8')
        assert.is(response.headers.get('x-content-type-options'), 'nosniff')
        assert.match(response.headers.get('content-security-policy'), /default-src 'none'.*sandbox/)
      }
      const page = await fetch(api.url)
      assert.match(page.headers.get('content-security-policy'), "default-src 'none'; script-src 'self'")
      assert.not.match(await page.text(), TOKEN)
    })

    test('it mounts under a path of another app', async () => {
      const { fetch } = createHandler({ store: await open(), token: TOKEN, basePath: '/tools/belay' })
      const app = new Hono().all('/tools/belay/*', (c) => fetch(c.req.raw))
      const root = 'http://localhost/tools/belay/'
      assert.equal(await clientOf(root, TOKEN, app.fetch).json('sessions'), { sessions: [] })
      await clientOf(root, 'wrong', app.fetch).refuses(401, 'unauthorized', 'sessions')
      for (const page of [root, root.slice(0, -1)]) {
        const [, script] = /src="(.*?)"/.exec(await (await app.request(page)).text())
        assert.is(new URL(script, page).href, `${root}main.js`)
      }
      assert.is((await app.request(`${root}main.js`)).status, 200)
    })

    test('settings that would not protect it are refused', async () => {
      const store = await open()
      const faults = [
        { token: undefined },
        { token: '' },
        { token: 'a b' },
        { origins: ['*'] },
        { origins: ['http://a/'] },
        { hosts: ['a:80'] },
        { basePath: 'belay' },
        { maxBodyBytes: Number.NaN },
        { store: undefined },
      ]
      for (const fault of faults)
        assert.throws(
          () => createHandler({ store, token: TOKEN, ...fault }),
          ({ kind }) => kind === 'invalid_argument',
        )
    })
  },
  ['memory'],
)
