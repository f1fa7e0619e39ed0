import { join } from 'node:path'
import { createRig, openStore, replay, snapshot, withForkOf, withLabels, withSeedSnapshot, withSessionId } from 'belay'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { sessionMachine } from '#internal'
import { serve, startServer, TOKEN } from '../http/support.js'
import { gate, PATIENCE, rejects, until } from '../support/async.js'
import { launchBrowser } from '../support/browser.js'
import { scratch, writeTree } from '../support/files.js'
import { freePort } from '../support/ports.js'
import { eventOf, eventsOf, rigOf, simulate } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import fixer, { SEED, TASKS } from './fixer.js'

let browser
let context
let store
let faults

/** Gives each test of a suite a store and a browser profile of its own. */
function setUp(test, open) {
  test.before(async () => {
    browser = await launchBrowser()
  })
  test.after(() => browser?.close())
  test.before.each(async () => {
    store = await open()
    context = await browser.newContext({ permissions: ['clipboard-read', 'clipboard-write'] })
    context.setDefaultTimeout(PATIENCE)
    faults = []
    context.on('weberror', (fault) => faults.push(fault.error().stack))
    context.on('console', (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()))
  })
  test.after.each(async () => {
    await context.close()
    await store.close()
    assert.equal(faults, [])
  })
}

/** Opens the printed link, then goes to a place in the inspector. */
async function visit(url, place) {
  const page = await context.newPage()
  await page.goto(`${url}#token=${TOKEN}`)
  await page.getByRole('heading', { name: 'Sessions', exact: true }).waitFor()
  if (place) await page.goto(`${url}#/sessions/${place}`)
  return page
}

const shows = (page, text) => page.getByText(text).first().waitFor()
const press = (page, name) => page.getByRole('button', { name, exact: true }).click()
const showsEvent = (page, seq, last) => page.locator(`[aria-valuetext^="${seq} of ${last ?? ''}"]`).waitFor()
const litState = (page) => page.locator('.statechart [aria-current=true]').getAttribute('aria-label')

const copies = (page, name, text) =>
  until(async () => {
    await page.getByRole('button', { name }).click()
    return (await page.evaluate(() => navigator.clipboard.readText())) === text
  })

async function startFixer() {
  const rig = createRig({ store, loop: fixer, workspace: { placement: 'per-session', dir: scratch() } })
  return rig.newSession(withSessionId('cart'), withSeedSnapshot(await snapshot(store, writeTree(SEED))))
}

eachStore('the inspector, live', (test, { open }) => {
  setUp(test, open)

  test('a live session can be found, watched and answered', async () => {
    const page = await visit((await serve(store)).url)
    await shows(page, 'No sessions yet')
    const session = await startFixer()
    await session.send(TASKS[0])
    const result = session.send(TASKS[1])
    await shows(page.getByRole('row', { name: 'cart' }), 'An answer: push')
    await page.getByRole('link', { name: 'cart' }).click()
    await page.getByRole('option', { name: /plan.*1 retry/ }).waitFor()
    assert.is(await litState(page), 'live')
    const drawn = await page.locator('.statechart text').allTextContents()
    assert.equal(drawn.sort(), Object.keys(sessionMachine.states).sort())

    await shows(page.getByRole('form', { name: 'Question: push' }), 'git push origin')
    await page.getByRole('textbox', { name: 'Answer' }).fill('{"force": fals')
    await page.keyboard.press('Enter')
    await shows(page.getByRole('alert'), 'JSON')
    await page.getByRole('textbox', { name: 'Answer' }).fill('{"force": false}')
    await page.keyboard.press('Enter')
    assert.equal(await result, { passed: true, mayPush: { force: false } })
    await page.getByRole('form').waitFor({ state: 'detached' })
    await session.shutdown()
    await until(async () => (await litState(page)) === 'stopped')
  })

  test('it carries on across a restart of the server, with no event lost or doubled', async () => {
    const first = await startServer(store.location, ['--port', await freePort()])
    const session = await rigOf(store, (turn, text) => turn.step(text, () => text)).newSession()
    await session.send('before')
    const page = await visit(first.url, session.id)
    await page.getByRole('option', { name: 'Turn 1' }).waitFor()
    await first.stop('SIGKILL')
    await shows(page, 'Reconnecting')
    await session.send('during')
    const second = await startServer(store.location, ['--port', first.port])
    await shows(page, /^Connected/)
    await session.send('after')

    const events = await eventsOf(store, session.id)
    await showsEvent(page, events.length, events.length)
    await page.setViewportSize({ width: 1280, height: 1200 })
    await press(page, 'Events')
    await until(async () => (await page.getByRole('option').count()) === events.length)
    const listed = await page.locator('[role=option] > :not(.name)').allTextContents()
    assert.equal(
      listed,
      events.flatMap(({ seq, type }) => [String(seq), type]),
    )

    await second.stop()
    const third = await startServer(store.location, ['--port', first.port], { BELAY_TOKEN: '' })
    await shows(page, 'needs its token')
    await (await context.newPage()).goto(third.link)
    await showsEvent(page, events.length, events.length)
    await third.stop()
  })

  test('it does not carry on into another session that took the id while it was away', async () => {
    async function run(...inputs) {
      const session = await rigOf(store, () => {}).newSession(withSessionId('again'))
      for (const input of inputs) await session.send(input)
      await session.shutdown()
    }
    await run('old')
    const last = await store.logs.last('again')
    const api = await serve(store)
    const page = await visit(api.url, 'again')
    await showsEvent(page, last, last)
    const hide = (value) =>
      page.evaluate((value) => {
        Object.defineProperty(document, 'hidden', { value, configurable: true })
        document.dispatchEvent(new Event('visibilitychange'))
      }, value)
    await hide(true)
    await store.logs.remove('again')
    await run('new', 'newer', 'newest')
    await hide(false)
    await shows(page, 'Session again was removed')
    await showsEvent(page, last, last)
  })

  test('the list shows a new session in place of a longer one that had its id', async () => {
    const start = (label) => rigOf(store, () => {}).newSession(withSessionId('again'), withLabels({ label }))
    await (await start('earlier')).shutdown()
    const page = await visit((await serve(store)).url)
    await shows(page, 'earlier')
    await store.logs.remove('again')
    await start('successor')
    await shows(page, 'successor')
  })
})

setUp(test, () => openStore(join(scratch(), 'store')))

test('older sessions can be loaded, scrolled to, filtered and opened by keyboard', async () => {
  const rig = rigOf(store, () => {})
  await rig.newSession(withSessionId('oldest'), withLabels({ team: 'web' }))
  for (let n = 0; n < 110; n++) await rig.newSession()
  const page = await visit((await serve(store)).url)
  await shows(page, '100 sessions')
  assert.ok((await page.getByRole('row').count()) < 50)
  await press(page, 'Load older')
  await shows(page, '111 sessions')
  await page.getByRole('rowgroup').press('End')
  await page.getByRole('link', { name: 'oldest' }).waitFor()
  await page.keyboard.press('/')
  await page.keyboard.type('team=web')
  await shows(page, /^1 session$/)
  await page.getByRole('rowgroup').press('ArrowDown')
  await page.keyboard.press('Enter')
  await showsEvent(page, 3)

  const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor)
  const light = await ground()
  await press(page, 'Switch theme')
  await page.reload()
  await showsEvent(page, 3)
  assert.is.not(await ground(), light)
})

test('scrubbing back shows the state, memory and files of that event, with diffs and blame', async () => {
  const session = await startFixer()
  await session.send(TASKS[0])
  const { seq } = await eventOf(store, 'cart', 'workspace.checkpointed', ({ cause }) => cause === 'step')
  const page = await visit((await serve(store)).url, 'cart?tab=memory')
  await shows(page.getByRole('list', { name: 'Memory' }), 'One test still fails.')
  await page.keyboard.press('ArrowLeft')
  await shows(page, 'Nothing is remembered at this event')

  await press(page, 'Details')
  await page.getByRole('option', { name: 'node test/cart.js' }).first().click()
  await shows(page.getByRole('region', { name: 'Output' }), 'not ok counts quantities')
  for (const _ of ['read', 'plan', 'edit']) await page.keyboard.press('ArrowDown')
  await shows(page.getByRole('region', { name: 'Input' }), TASKS[0])
  await shows(page.locator('.hunks .removed'), 'sum += item.price')
  await shows(page.locator('.hunks .added'), 'toCents(item.price)')

  await page.keyboard.press('2')
  await page.getByRole('treeitem', { name: /src.*has changes/ }).click()
  await page.getByRole('treeitem', { name: /cart\.js.*modified/ }).click()
  const content = page.getByRole('region', { name: 'File content' })
  await shows(content, 'toCents(item.price)')
  await page.getByRole('slider').fill(String(seq))
  await page.keyboard.press('ArrowLeft')
  await showsEvent(page, seq - 1)
  await shows(content, 'sum += item.price')
  await page.keyboard.press('Home')
  await until(async () => (await litState(page)) === 'checkpointing')

  await page.keyboard.press('End')
  await press(page, 'Blame')
  await content.getByRole('link', { name: 'edit src/cart.js' }).first().click()
  await showsEvent(page, seq)
})

test('it works at an address without the last slash', async () => {
  await (await startFixer()).send(TASKS[0])
  const { url } = await serve(store, { basePath: '/tools/belay' })
  await shows(await visit(url.slice(0, -1), 'cart?at=9&tab=files&path=src/cart.js'), 'sum += item.price')
})

test('a copied link opens the same moment in a new tab, and holds no token', async () => {
  await (await startFixer()).send(TASKS[0])
  const { url } = await serve(store, { basePath: '/tools/belay' })
  const page = await visit(url, 'cart?at=9&tab=files&path=src/cart.js')
  await shows(page, 'sum += item.price')
  const link = `${url}#/sessions/cart?at=9&tab=files&path=src/cart.js`
  await copies(page, 'Link', link)
  await copies(page, 'Fork', `belay fork cart@9 --store ${store.location}`)
  await copies(page, 'Rewind', `belay rewind cart@9 --store ${store.location}`)
  assert.not.match(JSON.stringify(await context.storageState()), TOKEN)

  const other = await context.newPage()
  await other.goto(link)
  await showsEvent(other, 9)
  await shows(other, 'sum += item.price')
  await page.goBack()
  assert.is(page.url(), `${url}#/`)
})

test('without the token it asks for one, and then says that a session is missing', async () => {
  const { url } = await serve(store)
  const page = await context.newPage()
  await page.goto(`${url}#/sessions/nobody`)
  async function offer(token) {
    await page.getByLabel('Token or link').fill(token)
    await press(page, 'Continue')
  }
  await offer('wrong')
  await shows(page.getByRole('alert'), 'did not accept')
  await offer(`${url}#token=${TOKEN}`)
  await shows(page, 'No such session')
})

test('a running turn shows its output as it comes, and can be interrupted', async () => {
  const more = gate()
  const session = await rigOf(store, (turn) =>
    turn.step('think', async ({ signal }) => {
      turn.emit('text', '\x1b[31mfirst\x1b[0m ')
      await more
      turn.emit('text', 'second')
      await new Promise((resolve) => signal.addEventListener('abort', resolve))
    }),
  ).newSession()
  const { result } = await session.submit()
  const page = await visit((await serve(store)).url, session.id)
  await shows(page, 'first')
  more.open()
  await shows(page, 'first second')
  await press(page, 'Interrupt')
  await rejects(result, 'interrupted')
  await shows(page.getByRole('region', { name: 'Error' }), 'interrupted')
})

test('a crash shows in the list and the timeline, and a fork names its parent', async () => {
  const [doomed, cutOff] = [await simulate(store), gate()]
  const turn = (turn) => turn.step('risky', ({ attempt }) => (attempt === 1 ? cutOff : 'done'))
  await (await rigOf(doomed, turn).newSession(withSessionId('victim'))).submit()
  await eventOf(store, 'victim', 'step.started')
  doomed.crash()
  const heir = await simulate(store)
  const page = await visit((await serve(heir)).url)
  await shows(page.getByRole('row', { name: 'victim' }), 'crashed')
  await (await rigOf(heir, turn).resumeSession('victim')).idle()
  cutOff.open()
  doomed.thaw()
  await rigOf(heir, turn).newSession(withForkOf('victim', { at: 3 }))
  await page.getByRole('link', { name: 'victim@3' }).click()
  await showsEvent(page, 3)
  await page.getByRole('option', { name: /risky.*1 crash/ }).waitFor()
  await page.getByRole('option', { name: 'Taken over after a crash' }).waitFor()
  await doomed.close()
})

test('whatever a session wrote stays text, in every view', async () => {
  const markup = '<img src=x class=forged onerror=alert(1)>'
  async function turn(turn) {
    turn.remember(markup)
    const write = () => {
      turn.emit(markup, markup)
      writeTree({ [`${markup}.svg`]: markup }, turn.root)
      return { [markup]: `${markup}\u202e`, $clipped: null }
    }
    await turn.step(markup, write, { input: markup })
    await turn.ask(markup, markup)
  }
  const session = await rigOf(store, turn, { placement: 'per-session', name: markup }).newSession(
    withLabels({ [markup]: markup }),
  )
  const { result } = await session.submit(markup)
  const { url } = await serve(store)
  const page = await visit(url)
  async function isText(within, text = markup) {
    await shows(within, text)
    assert.is(await page.locator('.forged').count(), 0)
  }
  await isText(page.getByRole('table'), `An answer: ${markup}`)
  await page.goto(`${url}#/sessions/${session.id}`)
  await isText(page.getByRole('form'))
  await press(page, 'No')
  await result
  await page.getByRole('option', { name: 'Changed files' }).click()
  await isText(page.locator('.hunks'))
  await isText(page.getByRole('region', { name: 'Result' }), `${markup}\\u202e`)
  await page.keyboard.press('End')
  await press(page, 'Memory')
  await isText(page.getByRole('list', { name: 'Memory' }))
  await press(page, 'Files')
  await page.getByRole('treeitem').click()
  await isText(page.getByRole('region', { name: 'File content' }))
  assert.is((await eventOf(store, session.id, 'ask.answered')).value, false)
})

test('a long session agrees with replay wherever it is scrubbed to, and draws only what is in view', async () => {
  async function turn(turn, n) {
    if (n % 70 === 0) turn.forget()
    for (let step = 0; step < 5; step++) await turn.step('step', () => step)
    turn.remember(`item ${n}`)
    return n === 299 ? `${'x'.repeat(40_000)} the end` : n
  }
  const session = await rigOf(store, turn).newSession()
  await Promise.all(Array.from({ length: 300 }, (_, n) => session.send(n)))
  const page = await visit((await serve(store)).url, session.id)
  await press(page, 'Load all 40,008 characters')
  await shows(page, 'the end')
  assert.ok((await page.getByRole('option').count()) < 60)
  await press(page, 'Memory')
  for (const to of [3500, 499, 500, 501, 1000, 1777, 3499]) {
    const { memory } = await replay(store, session.id, { to })
    await page.getByRole('slider').fill(String(to))
    await showsEvent(page, to)
    assert.equal(await page.locator('.memory .value').allTextContents(), memory.slice(-20))
  }
})

test.run()
