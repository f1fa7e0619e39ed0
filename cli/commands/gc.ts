import type { Command } from 'commander'
import { sumOf } from '../../async/iterables.js'
import { type FolderUsage, folderUsage, freeFolder, gc, type Store } from '../../index.js'
import { count, formatBytes } from '../../server/text.js'
import { type CommonOptions, examples } from '../arguments.js'
import { note, print, printJson, suggestion } from '../output.js'
import { storeAction } from '../store.js'

type Options = CommonOptions & { dryRun?: boolean; folders?: boolean }

export default (command: Command) =>
  command
    .description('Free what no session or kept snapshot needs. It is safe while sessions run, and safe to kill.')
    .option('--folders', "also remove stopped sessions' folders that are fully saved; a resume writes them again")
    .option('-n, --dry-run', 'only estimate what would be freed')
    .addHelpText('after', examples('belay gc --dry-run', 'belay gc', 'belay gc --folders'))
    .action(storeAction(collect))

export function noteSpareFolders(bytes: number): void {
  if (bytes > 0) note(`Free ${formatBytes(bytes)} of fully saved folders with: ${suggestion('gc', '--folders')}`)
}

const bytesOf = (folders: readonly FolderUsage[]) => sumOf(folders, ({ bytes }) => bytes)

async function collect(store: Store, { dryRun, folders, json }: Options) {
  const spare = (await folderUsage(store)).filter(({ canFree }) => canFree)
  const freed: FolderUsage[] = []
  // Folders go first: on a full disk, that gives gc room to repack.
  if (folders) for (const folder of spare) if (dryRun || (await freeFolder(store, folder.id))) freed.push(folder)
  const result = await gc(store, { dryRun })
  const freeableFolderBytes = folders ? 0 : bytesOf(spare)
  if (json) return printJson({ ...result, freedFolderBytes: bytesOf(freed), freeableFolderBytes })

  const ofFolders = folders ? `, and ${formatBytes(bytesOf(freed))} in ${count(freed.length, 'folder')}` : ''
  await print(`${dryRun ? 'Would free about' : 'Freed'} ${formatBytes(result.freedBytes)}${ofFolders}.`)
  noteSpareFolders(freeableFolderBytes)
}
