import java.util.function.Supplier;
import javax.crypto.SecretKey;
import org.apache.hadoop.security.token.SecretManager;
import org.apache.hadoop.security.token.TokenIdentifier;
import org.apache.hadoop.yarn.api.records.Token;

/** Signs and checks one kind of token. */
class Secrets<T extends TokenIdentifier> extends SecretManager<T> {
  private final SecretKey key = generateSecret();
  private final Supplier<T> blank;

  Secrets(Supplier<T> blank) {
    this.blank = blank;
  }

  @Override
  protected byte[] createPassword(T id) {
    return createPassword(id.getBytes(), key);
  }

  @Override
  public byte[] retrievePassword(T id) {
    return createPassword(id);
  }

  @Override
  public T createIdentifier() {
    return blank.get();
  }

  Token sign(TokenIdentifier id, String service) {
    byte[] password = createPassword(id.getBytes(), key);
    return Token.newInstance(id.getBytes(), id.getKind().toString(), password, service);
  }
}
