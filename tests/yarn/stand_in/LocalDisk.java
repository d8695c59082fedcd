import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFilePermissions;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/** Without its native library, Hadoop would run chmod once for each file of an unpacked archive. */
class LocalDisk extends DelegateToFileSystem {
  LocalDisk(Configuration conf) throws IOException, URISyntaxException {
    super(URI.create("file:///"), new RawLocalFileSystem(), conf, "file", false);
  }

  @Override
  public void setPermission(Path path, FsPermission permission) throws IOException {
    Files.setPosixFilePermissions(
        java.nio.file.Path.of(path.toUri().getPath()), PosixFilePermissions.fromString(permission.toString()));
  }
}
