import type { Change } from '../index.js'
import { clip } from '../server/text.js'
import { note } from './output.js'

const LOSSES = {
  owner: 'Only root could keep the owner and group of',
  hard_links: 'Other hard links keep the old content of',
}

/** Says what the replaced files do not keep. */
export function noteLosses(changes: readonly Change[]): void {
  for (const [loss, words] of Object.entries(LOSSES)) {
    const paths = changes.filter(({ loses }) => loses?.some((each) => each === loss)).map(({ path }) => path)
    if (paths.length > 0) note(`${words}: ${clip(paths.join(', '), 300)}`)
  }
}
