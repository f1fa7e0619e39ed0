import { existsSync } from 'node:fs'
import * as assert from 'uvu/assert'
import { rejects } from '../support/async.js'
import { eachStore } from '../support/stores.js'

eachStore('opening only a store that exists', (test, { open, location }) => {
  test('makes nothing where there is none, and opens one that is there', async () => {
    await rejects(open({ create: false }), 'store_not_found')
    await rejects(open({ create: false }), 'store_not_found')
    assert.not(existsSync(location()))
    const { id } = await open()
    assert.is((await open({ create: false })).id, id)
  })
})
