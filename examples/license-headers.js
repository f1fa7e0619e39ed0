// A codemod as a loop: it puts a licence line at the top of each source file. Run twice on a file, it would put two.
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { defineLoop } from 'belay'

const PRUNED = '-name node_modules -prune -o -name .git -prune -o -name dist -prune'
const SOURCES = `find . ${PRUNED} -o -type f -name '*.[jt]s' -print0`

/** `halfway` is called when half of the files have been changed. */
export const licenseHeaders = (halfway = async () => {}) =>
  defineLoop({
    name: 'license-headers',
    async turn(turn, license) {
      const header = `// SPDX-License-Identifier: ${String(license)} (added by Belay's example)\n`
      const { stdout } = await turn.exec('sh', ['-c', SOURCES], { name: 'find sources', files: false })
      const paths = stdout.split('\0').filter(Boolean).sort()
      if (paths.length === 0) throw new Error('There are no .js or .ts files to change.')
      const read = (path) => readFile(join(turn.root, path), 'utf8')

      await turn.step('add headers', async () => {
        for (const [index, path] of paths.entries()) {
          if (index === paths.length >> 1) await halfway()
          await writeFile(join(turn.root, path), (await read(path)).replace(/^(#!.*\n)?/, `$1${header}`))
        }
      })

      const countHeaders = async () => {
        const counts = { files: paths.length, once: 0 }
        for (const path of paths) counts.once += (await read(path)).split(header).length === 2
        return counts
      }
      turn.remember(license)
      return turn.step('count headers', countHeaders, { files: false })
    },
  })

export default licenseHeaders()

/** For `belay crashtest`. */
export const inputs = ['MIT']
