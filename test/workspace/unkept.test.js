import * as assert from 'uvu/assert'
import { collectContent, hasSnapshot, listSnapshots, snapshot } from '#internal'
import { writeTree } from '../support/files.js'
import { eachStore } from '../support/stores.js'
import { noRoots } from './support.js'

eachStore('a snapshot that is not kept', (test, { open }) => {
  test('outlives gc only until its store closes', async () => {
    const [maker, collector] = [await open(), await open()]
    const ref = await snapshot(maker, writeTree({ a: 'text' }), { keep: false })
    assert.equal(await listSnapshots(collector), [])
    await collectContent(collector, noRoots)
    assert.ok(await hasSnapshot(collector, ref))
    await maker.close()
    await collectContent(collector, noRoots)
    assert.not(await hasSnapshot(collector, ref))
  })
})
