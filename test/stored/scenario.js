// The loop and the files of the stored fixtures. Their open turn replays against this code, so it must not change.
import { createRig, defineLoop } from 'belay'
import { writeTree } from '../support/files.js'
import { noise } from '../workspace/support.js'

export const SEED = {
  'notes/é.txt': 'first\r\n',
  'chunked.txt': 'a line of text\n'.repeat(40_000),
  'packed.bin': noise(34_000),
}
/** Since v0.2, `dated` has this time, `absolute` is an absolute link to it, and `pointer` names the seed's folder. */
export const DATED_SECONDS = 1_000_000_000.25
export const VALUE = {
  big: 2n ** 70n,
  when: new Date(0),
  map: new Map([['set', new Set([-0])]]),
  bytes: Uint8Array.of(1),
  long: 'x'.repeat(3000),
}

const loop = defineLoop({
  name: 'stored',
  async turn(turn, /** @type {string} */ input) {
    const value = await turn.step('value', () => VALUE, { files: false })
    await turn.step('write', () => void writeTree({ [input]: `${input}\n` }, turn.root))
    const error = await turn.step('fail', () => Promise.reject(new RangeError('no'))).catch((error) => error.name)
    await turn.exec('true')
    await turn.sleep(1)
    turn.emit('progress', input)
    turn.remember(input)
    return { value, error, answer: input === 'asking' ? await turn.ask('go on?') : undefined }
  },
})

export const rigOn = (store, dir) => createRig({ store, loop, workspace: { placement: 'per-session', dir } })
