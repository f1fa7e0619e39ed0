import assert from 'node:assert/strict'
import { sum } from './sum.mjs'

assert.equal(sum([1, 2, 3]), 6)
console.log('1 test passed')
