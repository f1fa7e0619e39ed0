import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { ROOT } from '../project/project.js'
import { typeErrorsIn } from './support.js'

test('types flow from a machine, and from tools and an output, to session.send', () => {
  assert.is(typeErrorsIn(ROOT), '')
})

test.run()
