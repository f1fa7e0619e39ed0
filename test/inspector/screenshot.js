// Takes the picture in the docs, of a session that really crashes and recovers: `node test/inspector/screenshot.js`.
// pngquant then makes the file a third of the size.
import { join } from 'node:path'
import { startServer, TOKEN, take } from '../http/support.js'
import { launchBrowser } from '../support/browser.js'
import { cliOn } from '../support/cli.js'
import { scratch, writeTree } from '../support/files.js'
import { SEED, TASKS } from './fixer.js'

const id = 'fix-cart'
const store = join(scratch(), 'store')
const env = { BELAY_TOKEN: TOKEN, FIXER_PACE: '150', FIXER_DIES_IN: TASKS[1] }
const start = () => startServer(store, [join(import.meta.dirname, 'fixer.js')], env)

const { ref: seed } = await cliOn(store).json('snapshot', writeTree(SEED))
const doomed = await start()
await doomed.api.json('sessions', { id, seed, labels: { repo: 'acme/cart', branch: 'fix-discounts' } })
await doomed.api.json(`sessions/${id}/send`, { input: TASKS[0] })
await doomed.api.json(`sessions/${id}/submit`, { input: TASKS[1] })
await doomed.done
const server = await start()
await take(await server.api.frames(`sessions/${id}/events`), ({ data }) => data.type === 'ask.opened')

const browser = await launchBrowser()
const page = await browser.newPage({ viewport: { width: 1280, height: 832 }, deviceScaleFactor: 1.5 })
await page.goto(`${server.url}#token=${TOKEN}`)
await page.getByRole('link', { name: id }).click()
await page.getByRole('option', { name: '1 crash' }).click()
await page.getByText('RangeError').waitFor()
await page.mouse.move(0, 0)
await page.screenshot({ path: join(import.meta.dirname, '../../docs/inspector.png') })
await browser.close()
await server.stop()
