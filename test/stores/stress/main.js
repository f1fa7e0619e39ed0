// npm run stress -- [--seconds N]
import { parseArgs } from 'node:util'
import { stress } from './stress.js'

const seconds = Number(parseArgs({ options: { seconds: { type: 'string', default: '600' } } }).values.seconds)
if (!(seconds > 0)) {
  console.error('--seconds must be a positive number.')
  process.exit(2)
}

const { turns, freezes, kills, faults } = await stress(() => performance.now() > seconds * 1000)
if (turns === 0) faults.push('No turn was acknowledged.')
console.log(`${turns} acknowledged turns, ${freezes} freezes, ${kills} kills.`)
console.log(faults.join('\n') || 'integrity_check passes, and every acknowledged turn is there.')
process.exitCode = faults.length > 0 ? 1 : 0
