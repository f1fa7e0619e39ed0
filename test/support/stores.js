import assert from 'node:assert'
import { join } from 'node:path'
import { suite } from 'uvu'
import { memoryAdapter, openStore } from '#internal'
import { PATIENCE } from './async.js'
import { endChildren } from './children.js'
import { scratch } from './files.js'
import { startNats } from './nats.js'

// Keeps the caches of NATS stores, here and in child processes, out of the user's own cache folder.
process.env.BELAY_CACHE = scratch()

/** For each kind of store, how to get the location of a new one. */
const places = {
  memory: async () => ({
    fresh(opened) {
      // The handles share one adapter, so it closes with the test and not with the first of them.
      const adapter = memoryAdapter()
      opened.push(adapter)
      return { ...adapter, close: async () => {} }
    },
  }),
  sqlite: async () => ({ fresh: () => join(scratch(), 'store') }),
  async nats() {
    const server = await startNats()
    let stores = 0
    return { fresh: () => `${server.url}?namespace=test-${++stores}`, stop: () => server.kill() }
  },
}

/**
 * Makes and runs one suite for each kind of store. Every test has a store of its own: `open(options)` gives a new
 * handle on it, which is closed after the test, and `location()` is what another process would open.
 */
export function eachStore(name, define, kinds = ['sqlite', 'nats']) {
  for (const kind of kinds) {
    const test = suite(`${name} (${kind})`)
    const opened = []
    let place
    let current

    test.before(async () => {
      place = await places[kind]()
    })
    let watchdog
    test.before.each(({ __test__ }) => {
      const hung = () => assert.fail(`"${__test__}" hangs`)
      watchdog = setTimeout(hung, 2 * PATIENCE)
    })
    test.after.each(async () => {
      endChildren()
      for (const store of opened.splice(0).reverse()) await store.close()
      current = undefined
      clearTimeout(watchdog)
    })
    test.after(() => place?.stop?.())

    const location = () => (current ??= place.fresh(opened))
    async function open(options) {
      const store = await openStore(location(), options)
      opened.push(store)
      return store
    }
    define(test, { open, location, kind })
    test.run()
  }
}
